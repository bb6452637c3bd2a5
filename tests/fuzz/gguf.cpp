// The input is the start of a GGUF file. It is read as it is, and then with weights after it.
#include "checkpoint/gguf.h"

#include "base/files.h"
#include "base/mapping.h"
#include "fuzz/harness.h"
#include "quant/rearrangements.h"

namespace quern::fuzz {

namespace {

template <class T>
std::string stored(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The models have few types, so this has no settings and one matrix.
std::string header_with(TensorType type) {
    return fmt::format("GGUF{}{}{}{}w{}{}{}{}{}", stored(3), stored(1L), stored(0L), stored(1L), stored(2),
                       stored(256L), stored(16L), stored(type), stored(0L));
}

Inputs seeds() {
    constexpr uint32_t kTypeIds = 512;
    Inputs headers;
    for (uint32_t id = 0; id < kTypeIds; ++id) {
        const auto type = static_cast<TensorType>(id);
        if (block_size(type) || find_rearrangement(type) != nullptr) headers.push_back(header_with(type));
    }
    for (const auto& path : files_under("tests/data", "model", ".gguf")) {
        std::string bytes = read_file(path);
        size_t size = bytes.size();
        for (const auto& [name, tensor] : read_gguf(path).tensors) {
            if (tensor.file && !tensor.bytes.empty())
                size = std::min<size_t>(size, tensor.bytes.data() - tensor.file->bytes().data());
        }
        headers.push_back(bytes.substr(0, size));
    }
    return headers;
}

void run(std::string_view input) {
    const std::filesystem::path path = empty_folder() / "model.gguf";
    const std::span<const std::byte> bytes = std::as_bytes(std::span(input));
    std::optional<std::string> architecture;
    succeeds([&] { architecture = peek_gguf_architecture(bytes, "the start"); });
    succeeds([&] { peek_gguf_tensors(bytes, "the start"); });

    write_file(path, std::string(input).append(filler()));
    const GgufFile file = read_gguf(path);
    require(!architecture || architecture == file.metadata.find<std::string>("general.architecture"),
            "a peek finds the architecture that the whole file has");
    try_model(path);
}

}  // namespace

const Target kGguf{"gguf", seeds, run};

}  // namespace quern::fuzz
