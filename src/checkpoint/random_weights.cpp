// Large tensors are not generated. A few megabytes of blocks are encoded once, into a file that exists only in memory,
// and a tensor maps that file end to end as often as it needs. So it costs no time, and like a model's own file it is
// resident only where it has been read and not evicted.
#include "checkpoint/random_weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <memory>
#include <random>

#include "base/checked.h"
#include "base/files.h"
#include "base/mapping.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gguf_format.h"
#include "quant/encode.h"

namespace quern {

namespace {

namespace fs = std::filesystem;

/// More than any router has, so that its rows all differ. In every type it makes a whole number of 64 KiB pages.
constexpr int64_t kPoolWeights = int64_t{1} << 23;
/// Tensors up to this size have values of their own, so a tiny model needs no pool.
constexpr int64_t kMostUnpooledWeights = int64_t{1} << 16;

/// The standard fixes this generator's output, but not its distributions', so none of those is used.
using Random = std::mt19937;

Random random_for(std::string_view name) {
    const std::vector<uint8_t> bytes(name.begin(), name.end());
    std::seed_seq seeds(bytes.begin(), bytes.end());
    return Random(seeds);
}

struct Range {
    float low;
    float high;
};

/// Values with a variance within a factor of 1.5 of 1 / `columns`, for columns of this many bits. Few distinct ranges
/// mean few pools.
Range range_for_columns(int bits) {
    const float reach = std::sqrt(3 / std::ldexp(std::sqrt(0.5F), bits));
    return {-reach, reach};
}

std::vector<std::byte> random_blocks(TensorType type, int64_t count, Range range, Random& random) {
    std::vector<float> values(count);
    for (float& value : values) {
        value = range.low + (range.high - range.low) * (static_cast<float>(random() >> 8) * 0x1p-24F);
    }
    std::vector<std::byte> blocks(row_bytes(type, count));
    encode(type, values, blocks.data());
    return blocks;
}

FileDescriptor make_pool(TensorType type, Range range) {
    FileDescriptor pool(::memfd_create("random weights", MFD_CLOEXEC));
    if (pool.get() < 0) fail("cannot make room for random weights: {}; use a model's own", last_system_error());
    Random random;
    for (int64_t done = 0; done < kPoolWeights; done += kMostUnpooledWeights) {
        const std::vector<std::byte> blocks = random_blocks(type, kMostUnpooledWeights, range, random);
        write_all(pool.get(), {reinterpret_cast<const char*>(blocks.data()), blocks.size()}, "random weights",
                  "free some memory");
    }
    return pool;
}

class RandomTensors {
public:
    Tensor make(const std::string& name, const Shape& shape, TensorType type) {
        const int64_t columns = shape.empty() ? 1 : shape.back();
        const bool is_vector =
            shape.empty() || std::all_of(shape.begin(), shape.end() - 1, [](int64_t size) { return size == 1; });
        const int column_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(columns)));

        Tensor tensor;
        tensor.name = name;
        tensor.shape = shape;
        tensor.type = is_vector ? TensorType::F32 : type_for_rows(type, columns);
        tensor.type_name = type_name(tensor.type);
        const uint64_t size = stored_bytes(tensor);
        Random random = random_for(name);
        if (is_vector || tensor.elements() <= kMostUnpooledWeights) {
            const Range range = is_vector ? Range{0.5F, 1} : range_for_columns(column_bits);
            tensor.memory = std::make_shared<const std::vector<std::byte>>(
                random_blocks(tensor.type, tensor.elements(), range, random));
            tensor.bytes = *tensor.memory;
        } else {
            // Each tensor starts at its own place in the pool, on a boundary of every type's blocks.
            constexpr int64_t kGrain = 256;
            const size_t start =
                row_bytes(tensor.type, static_cast<int64_t>(random() % (kPoolWeights / kGrain)) * kGrain);
            tensor.file = std::make_shared<const Mapping>(
                Mapping::of_repeats(pool(tensor.type, column_bits), row_bytes(tensor.type, kPoolWeights),
                                    checked_add(start, size, "the size of tensor " + quote(name))));
            tensor.bytes = tensor.file->bytes().subspan(start);
        }
        return tensor;
    }

private:
    static TensorType type_for_rows(TensorType wanted, int64_t columns) {
        for (const TensorType type : {wanted, TensorType::Q8_0}) {
            if (columns % block_size(type)->weights == 0) return type;
        }
        return TensorType::F16;
    }

    const FileDescriptor& pool(TensorType type, int column_bits) {
        const std::pair key(type, column_bits);
        if (!pools_.contains(key)) pools_.emplace(key, make_pool(type, range_for_columns(column_bits)));
        return pools_.at(key);
    }

    std::map<std::pair<TensorType, int>, FileDescriptor> pools_;
};

/// GGUF files often leave this size to their embedding table, which the family will not see.
void state_vocabulary_size(Checkpoint& checkpoint, std::span<const std::byte> file) {
    Metadata& settings = checkpoint.settings;
    const std::string key = checkpoint.family() + ".vocab_size";
    if (settings.has(key)) return;
    for (const Tensor& tensor : peek_gguf_tensors(file, settings.origin()).value_or(std::vector<Tensor>{})) {
        if (tensor.name == "token_embd.weight" && !tensor.shape.empty()) return settings.set(key, tensor.shape.front());
    }
    settings.set(key, int64_t{std::ssize(settings.strings("tokenizer.ggml.tokens"))});
}

Checkpoint read_settings(const fs::path& path) {
    if (fs::is_directory(path)) {
        if (!fs::exists(path / "config.json")) {
            fail("{} has no config.json; name a model's folder, its config.json or a .gguf file", path.string());
        }
        return Checkpoint::open_settings(path);
    }
    if (const Mapping file = Mapping::of_file(path); path.extension() == ".gguf" || starts_as_gguf(file.bytes())) {
        Checkpoint checkpoint = Checkpoint::open_settings(path);
        state_vocabulary_size(checkpoint, file.bytes());
        return checkpoint;
    }
    Checkpoint checkpoint;
    checkpoint.format = Checkpoint::Format::Safetensors;
    checkpoint.path = path;
    checkpoint.settings = Metadata::from_json_file(path);
    return checkpoint;
}

}  // namespace

Checkpoint with_random_weights(const fs::path& path, TensorType type) {
    QUERN_ASSERT(can_encode(type));
    Checkpoint checkpoint = read_settings(path);
    checkpoint.make_tensor = [tensors = std::make_shared<RandomTensors>(), type](const std::string& name,
                                                                                 const Shape& shape) {
        return tensors->make(name, shape, type);
    };
    return checkpoint;
}

void give_random_weights(Checkpoint& checkpoint, const std::map<std::string, TensorType>& types) {
    RandomTensors tensors;
    for (const auto& [name, type] : types) {
        Tensor& tensor = checkpoint.tensors.at(name);
        tensor = tensors.make(name, tensor.shape, type);
    }
}

}  // namespace quern
