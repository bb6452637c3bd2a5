// The input's parts are a folder's JSON files, and then the header of its weights.
#include <cstring>

#include "base/files.h"
#include "checkpoint/safetensors.h"
#include "fuzz/harness.h"

namespace quern::fuzz {

namespace {

constexpr std::array<std::string_view, 5> kFiles{"config.json", "preprocessor_config.json", "modules.json",
                                                 "1_Pooling/config.json", "model.safetensors.index.json"};

Inputs seeds() {
    Inputs inputs;
    for (const auto& path : files_under("tests/data", "model.safetensors", ".safetensors")) {
        Inputs parts;
        for (const std::string_view name : kFiles) parts.push_back(read_if_present(path.parent_path() / name));
        const std::string bytes = read_file(path);
        uint64_t size = 0;
        std::memcpy(&size, bytes.data(), sizeof size);
        parts.push_back(bytes.substr(sizeof size, size));
        inputs.push_back(join_parts(parts));
        if (path.parent_path().filename() != "phi3") continue;
        parts[kFiles.size() - 1] = R"({"weight_map": {"lm_head.weight": "shard.safetensors"}})";
        inputs.push_back(join_parts(parts));
    }
    return inputs;
}

void run(std::string_view input) {
    const std::filesystem::path& folder = empty_folder();
    // As a whole file, it also chooses the header's size.
    write_file(folder / "raw", input);
    succeeds([&] { read_safetensors_file(folder / "raw"); });

    write_parts(input, folder, kFiles);
    const std::string_view header = take_part(input);
    const uint64_t size = header.size();
    write_file(folder / (exists(folder / kFiles.back()) ? "shard.safetensors" : "model.safetensors"),
               std::string(reinterpret_cast<const char*>(&size), sizeof size).append(header).append(filler()));
    try_model(folder);
}

}  // namespace

const Target kSafetensors{"safetensors", seeds, run};

}  // namespace quern::fuzz
