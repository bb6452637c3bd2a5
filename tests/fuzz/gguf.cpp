// The input is the start of a GGUF file. It is read as it is, and then with weights after it.
#include "checkpoint/gguf.h"

#include "base/files.h"
#include "base/mapping.h"
#include "fuzz/harness.h"

namespace quern::fuzz {

namespace {

Inputs seeds() {
    Inputs headers;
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
    trace_model(path);
}

}  // namespace

const Target kGguf{"gguf", seeds, run};

}  // namespace quern::fuzz
