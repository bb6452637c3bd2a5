#include "checkpoint/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checked.h"
#include "base/json.h"
#include "base/mapping.h"

namespace quern {

namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestHeader = 100'000'000;  // the format's own limit
constexpr auto kNoSuchType = static_cast<TensorType>(~0U);

TensorType type_named(std::string_view name) {
    for (const TensorType type : {TensorType::F32, TensorType::F16, TensorType::BF16}) {
        if (name == type_name(type)) return type;
    }
    return kNoSuchType;
}

/// The codes and exponents that small_floats.h makes tensors from.
bool holds_bytes(std::string_view dtype) { return dtype == "U8" || dtype == "F8_E4M3" || dtype == "F8_E8M0"; }

bool is_size_list(const Json& entry, const char* key) {
    return entry.contains(key) && entry[key].is_array() && std::ranges::all_of(entry[key], &Json::is_number_unsigned);
}

Tensor read_entry(const std::string& name, const Json& entry, std::span<const std::byte> data,
                  const std::string& origin) {
    if (!is_size_list(entry, "shape") || !is_size_list(entry, "data_offsets") || entry["data_offsets"].size() != 2 ||
        !entry.contains("dtype") || !entry["dtype"].is_string()) {
        fail("{} is corrupt: tensor {} lacks a valid dtype, shape or data_offsets; fetch the file again", origin,
             quote(name));
    }
    Tensor tensor;
    tensor.name = name;
    tensor.type_name = entry["dtype"].get<std::string>();
    tensor.type = type_named(tensor.type_name);
    tensor.shape = entry["shape"].get<Shape>();

    const auto begin = entry["data_offsets"][0].get<uint64_t>();
    const auto end = entry["data_offsets"][1].get<uint64_t>();
    uint64_t size = stored_bytes(tensor);
    if (holds_bytes(tensor.type_name)) size = tensor.elements();
    if (tensor.type_name == "I64") size = checked_mul(tensor.elements(), sizeof(int64_t), "the size of a tensor");
    if (begin > end || ((tensor.is_runnable() || size > 0) && end - begin != size)) {
        fail("{} is corrupt: tensor {} needs {} bytes but spans {} to {}; fetch the file again", origin, quote(name),
             size, begin, end);
    }
    if (end > data.size()) {
        fail("{} is cut short: tensor {} ends at byte {} of the data, but there are {}; fetch the file again", origin,
             quote(name), end, data.size());
    }
    tensor.bytes = data.subspan(begin, size);
    return tensor;
}

void read_shard(const fs::path& path, TensorMap& tensors) {
    const auto file = std::make_shared<const Mapping>(Mapping::of_file(path));
    const std::span<const std::byte> bytes = file->bytes();
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (text.starts_with("version https://git-lfs")) {
        fail("{} is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder", path.string());
    }
    uint64_t header_size = 0;
    if (bytes.size() >= sizeof header_size) std::memcpy(&header_size, bytes.data(), sizeof header_size);
    if (header_size == 0 || header_size > kLargestHeader || sizeof header_size + header_size > bytes.size()) {
        fail("{} is cut short or not a safetensors file; fetch it again", path.string());
    }
    const Json header = parse_json(text.substr(sizeof header_size, header_size), "the header of " + path.string());
    if (!header.is_object()) fail("{} is corrupt: its header lists no tensors; fetch the file again", path.string());
    for (const auto& [name, entry] : header.items()) {
        if (name == "__metadata__") continue;
        Tensor tensor = read_entry(name, entry, bytes.subspan(sizeof header_size + header_size), path.string());
        tensor.file = file;
        insert_unique(tensors, std::move(tensor), path.string());
    }
    require_contiguous(tensors, *file, 1, path.string());
}

std::set<std::string> listed_shards(const fs::path& index_path) {
    const Json index = read_json_object(index_path);
    if (!index.contains("weight_map")) fail("{} lacks weight_map; fetch it again", index_path.string());
    std::set<std::string> shards;
    for (const Json& shard : index["weight_map"]) {
        const std::string name = shard.is_string() ? shard.get<std::string>() : shard.dump();
        if (!name.ends_with(".safetensors") || quote(name).find_first_of("/\\") != std::string::npos) {
            fail("{} lists {}, which is not a .safetensors file beside it; fetch the model again", index_path.string(),
                 quote(name));
        }
        shards.insert(name);
    }
    return shards;
}

[[noreturn]] void fail_no_weights(const fs::path& folder) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        const fs::path extension = entry.path().extension();
        if (extension == ".bin" || extension == ".pt" || extension == ".pth") {
            fail(
                "{} has only pickled weights ({}), which can run code and are never loaded; use a safetensors or GGUF "
                "copy of the model",
                folder.string(), entry.path().filename().string());
        }
    }
    fail("{} has no model.safetensors or model.safetensors.index.json; fetch the model's weights", folder.string());
}

}  // namespace

TensorMap read_safetensors_file(const fs::path& path) {
    TensorMap tensors;
    read_shard(path, tensors);
    return tensors;
}

TensorMap read_safetensors(const fs::path& folder) {
    if (const fs::path single = folder / "model.safetensors"; fs::exists(single)) return read_safetensors_file(single);
    const fs::path index = folder / "model.safetensors.index.json";
    if (!fs::exists(index)) fail_no_weights(folder);
    TensorMap tensors;
    for (const std::string& shard : listed_shards(index)) {
        if (!fs::exists(folder / shard))
            fail("{} is missing; fetch all of the model's shards", (folder / shard).string());
        read_shard(folder / shard, tensors);
    }
    return tensors;
}

}  // namespace quern
