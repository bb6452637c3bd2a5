#include "checkpoint/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.h"
#include "base/mapping.h"
#include "base/rounding.h"
#include "checkpoint/gguf_forms.h"

namespace quern {

namespace {

static_assert(std::endian::native == std::endian::little, "model files are read in place");

using Kind = GgufKind;

struct Entry {
    std::string key;
    Metadata::Value value;
    Kind kind;  ///< Of the value, or of its items.
};

class CutShort : public Error {
public:
    explicit CutShort(const std::string& origin)
        : Error(origin + " is cut short or corrupt: its header runs past the end; fetch the file again") {}
};

/// Walks a header from the front. Nothing is allocated for a count that the remaining bytes could not hold.
class HeaderReader {
public:
    HeaderReader(std::span<const std::byte> bytes, std::string origin) : bytes_(bytes), origin_(std::move(origin)) {
        if (!starts_as_gguf(bytes)) {
            fail("{} is not a GGUF file; name a .gguf file, or the folder that holds config.json and .safetensors",
                 origin_);
        }
        take(kGgufMagic.size());
        const auto version = read<uint32_t>();
        if (version != 0 && version % 0x10000 == 0) fail("{} is big-endian; use a little-endian file", origin_);
        if (version != 2 && version != 3) {
            fail("{} is GGUF version {}, and quern reads 2 and 3; convert the model again", origin_, version);
        }
        tensor_count_ = read<uint64_t>();
        key_count_ = read<uint64_t>();
    }

    uint64_t key_count() const { return key_count_; }
    uint64_t tensor_count() const { return tensor_count_; }
    size_t position() const { return position_; }

    Entry read_entry() {
        std::string key = read_string();
        const auto outer = read<Kind>();
        const Kind kind = outer == Kind::Array ? read<Kind>() : outer;
        Metadata::Value value = outer == Kind::Array ? read_array(kind, key) : read_scalar(kind, key);
        return {std::move(key), std::move(value), kind};
    }

    Metadata read_metadata() {
        Metadata metadata(origin_);
        for (uint64_t i = 0; i < key_count_; ++i) {
            auto [key, value, kind] = read_entry();
            if (metadata.has(key)) corrupt(fmt::format("the key {} appears twice", quote(key)));
            metadata.set(std::move(key), std::move(value), kind);
        }
        return metadata;
    }

    /// A tensor without its bytes, and their offset in the data section.
    std::pair<Tensor, uint64_t> read_tensor() {
        Tensor tensor;
        tensor.name = read_string();
        const auto dimensions = read<uint32_t>();
        if (dimensions > kGgufMostAxes) corrupt(fmt::format("tensor {} has {} axes", quote(tensor.name), dimensions));
        for (uint32_t i = 0; i < dimensions; ++i) tensor.shape.insert(tensor.shape.begin(), read<int64_t>());
        tensor.type = read<TensorType>();
        tensor.type_name = type_name(tensor.type);
        return {std::move(tensor), read<uint64_t>()};
    }

    [[noreturn]] void corrupt(const std::string& cause) const {
        fail("{} is corrupt: {}; fetch the file again", origin_, cause);
    }

private:
    const std::byte* take(uint64_t count) {
        if (count > bytes_.size() - position_) throw CutShort(origin_);
        position_ += count;
        return bytes_.data() + position_ - count;
    }

    template <class T>
    T read() {
        T value;
        std::memcpy(&value, take(sizeof(T)), sizeof(T));
        return value;
    }

    std::string read_string() {
        const auto length = read<uint64_t>();
        return {reinterpret_cast<const char*>(take(length)), length};
    }

    int64_t read_integer(Kind kind, const std::string& key) {
        switch (kind) {
            case Kind::Bool: return read<uint8_t>() != 0 ? 1 : 0;
            case Kind::U8: return read<uint8_t>();
            case Kind::I8: return read<int8_t>();
            case Kind::U16: return read<uint16_t>();
            case Kind::I16: return read<int16_t>();
            case Kind::U32: return read<uint32_t>();
            case Kind::I32: return read<int32_t>();
            case Kind::U64:  // Values past 2^63, which only hashes reach, keep their bits.
            case Kind::I64: return read<int64_t>();
            default: corrupt(fmt::format("the key {} has value type {}", quote(key), static_cast<uint32_t>(kind)));
        }
    }

    double read_real(Kind kind) { return kind == Kind::F32 ? read<float>() : read<double>(); }

    Metadata::Value read_scalar(Kind kind, const std::string& key) {
        if (kind == Kind::String) return read_string();
        if (kind == Kind::F32 || kind == Kind::F64) return read_real(kind);
        if (kind == Kind::Bool) return read_integer(kind, key) != 0;
        return read_integer(kind, key);
    }

    Metadata::Value read_array(Kind kind, const std::string& key) {
        const auto count = read<uint64_t>();
        if (count > bytes_.size() - position_) throw CutShort(origin_);
        const auto list_of = [count](auto read_item) {
            std::vector<decltype(read_item())> items;
            constexpr uint64_t kLongestUsualList = 1 << 20;  // a larger count may be damage
            items.reserve(std::min(count, kLongestUsualList));
            for (uint64_t i = 0; i < count; ++i) items.push_back(read_item());
            return items;
        };
        if (kind == Kind::String) return list_of([&] { return read_string(); });
        if (kind == Kind::F32 || kind == Kind::F64) return list_of([&] { return read_real(kind); });
        return list_of([&] { return read_integer(kind, key); });
    }

    std::span<const std::byte> bytes_;
    std::string origin_;
    size_t position_ = 0;
    uint64_t tensor_count_ = 0;
    uint64_t key_count_ = 0;
};

/// Adds one file's tensors to `tensors`, and returns its settings.
Metadata read_part(const std::filesystem::path& path, TensorMap& tensors) {
    const auto file = std::make_shared<const Mapping>(Mapping::of_file(path));
    HeaderReader header(file->bytes(), path.string());
    Metadata metadata = header.read_metadata();

    std::vector<std::pair<Tensor, uint64_t>> listed;
    while (listed.size() < header.tensor_count()) listed.push_back(header.read_tensor());
    file->evict(file->bytes().first(header.position()));

    const int alignment = gguf_alignment(metadata);
    const size_t data_start = round_up(header.position(), alignment);
    for (auto& [tensor, offset] : listed) {
        const std::string what = fmt::format("{}: the offset of tensor {}", path.string(), quote(tensor.name));
        const uint64_t size = bytes_in_gguf(tensor);
        const uint64_t begin = checked_add(data_start, offset, what);
        const uint64_t end = checked_add(begin, size, what);
        if (end > file->bytes().size()) {
            fail("{} is cut short: tensor {} ends at byte {}, but the file has {}; fetch the file again", path.string(),
                 quote(tensor.name), end, file->bytes().size());
        }
        if (offset % alignment != 0) header.corrupt(fmt::format("tensor {} is not aligned", quote(tensor.name)));
        tensor.bytes = file->bytes().subspan(begin, size);
        tensor.file = file;
        insert_unique(tensors, std::move(tensor), path.string());
    }
    require_contiguous(tensors, *file, alignment, path.string());
    return metadata;
}

std::string part_suffix(int part, int parts) { return fmt::format("-{:05}-of-{:05}.gguf", part + 1, parts); }

void read_other_parts(const std::filesystem::path& first, int parts, GgufFile& gguf) {
    std::string stem = first.string();
    if (gguf.metadata.get<int>("split.no") != 0 || !stem.ends_with(part_suffix(0, parts))) {
        fail("{} is one of {} parts of a model; name the first, which must end in {}", stem, parts,
             part_suffix(0, parts));
    }
    stem.resize(stem.size() - part_suffix(0, parts).size());
    for (int part = 1; part < parts; ++part) {
        const std::string path = stem + part_suffix(part, parts);
        if (!std::filesystem::exists(path)) fail("{} is missing; put all {} parts in one folder", path, parts);
        if (read_part(path, gguf.tensors).get<int>("split.no") != part) {
            fail("{} is not part {} of this model; fetch it again", path, part + 1);
        }
    }
    const auto expected = gguf.metadata.find<int64_t>("split.tensors.count");
    if (expected && std::cmp_not_equal(*expected, gguf.tensors.size())) {
        fail("the parts of {} hold {} tensors, not {}; fetch them again", first.string(), gguf.tensors.size(),
             *expected);
    }
}

}  // namespace

int gguf_alignment(const Metadata& metadata) {
    constexpr int kDefault = 32;
    const int alignment = metadata.find<int>("general.alignment").value_or(kDefault);
    if (alignment <= 0 || !std::has_single_bit(static_cast<unsigned>(alignment))) {
        fail("{} is corrupt: general.alignment is {}, not a power of two; fetch the file again", metadata.origin(),
             alignment);
    }
    return alignment;
}

GgufFile read_gguf(const std::filesystem::path& path) {
    GgufFile gguf;
    gguf.metadata = read_part(path, gguf.tensors);
    const int parts = gguf.metadata.find<int>("split.count").value_or(1);
    if (parts > 1) read_other_parts(path, parts, gguf);
    make_runnable(gguf.tensors, path.string());
    return gguf;
}

Metadata read_gguf_metadata(const std::filesystem::path& path) {
    const Mapping file = Mapping::of_file(path);
    return HeaderReader(file.bytes(), path.string()).read_metadata();
}

std::optional<std::string> peek_gguf_architecture(std::span<const std::byte> start, const std::string& origin) {
    constexpr std::string_view kKey = "general.architecture";
    Metadata seen(origin);
    try {
        HeaderReader header(start, origin);
        for (uint64_t i = 0; i < header.key_count() && !seen.has(kKey); ++i) {
            Entry entry = header.read_entry();
            seen.set(std::move(entry.key), std::move(entry.value));
        }
    } catch (const CutShort&) {
        return std::nullopt;
    }
    return seen.get<std::string>(kKey);
}

std::optional<std::vector<Tensor>> peek_gguf_tensors(std::span<const std::byte> start, const std::string& origin) {
    std::vector<Tensor> tensors;
    try {
        HeaderReader header(start, origin);
        header.read_metadata();
        while (tensors.size() < header.tensor_count()) tensors.push_back(header.read_tensor().first);
    } catch (const CutShort&) {
        return std::nullopt;
    }
    return tensors;
}

}  // namespace quern
