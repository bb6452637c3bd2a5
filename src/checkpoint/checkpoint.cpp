#include "checkpoint/checkpoint.h"

#include "base/error.h"
#include "checkpoint/folder_pooling.h"
#include "checkpoint/folder_quantization.h"
#include "checkpoint/gguf.h"
#include "checkpoint/safetensors.h"

namespace quern {

namespace fs = std::filesystem;

namespace {

Metadata read_if_present(const fs::path& file) {
    return fs::exists(file) ? Metadata::from_json_file(file) : Metadata(file.string());
}

}  // namespace

Checkpoint Checkpoint::open_settings(const fs::path& path) {
    Checkpoint checkpoint;
    checkpoint.path = path;
    if (!fs::is_directory(path)) {
        checkpoint.settings = read_gguf_metadata(path);
        return checkpoint;
    }
    checkpoint.format = Format::Safetensors;
    checkpoint.settings = read_if_present(path / "config.json");
    checkpoint.generation = read_if_present(path / "generation_config.json");
    return checkpoint;
}

Checkpoint Checkpoint::open(const fs::path& path) {
    if (fs::is_directory(path)) {
        if (!fs::exists(path / "config.json")) {
            fail("{} has no config.json; name a safetensors model's folder or a .gguf file", path.string());
        }
        Checkpoint checkpoint = open_settings(path);
        require_known_quantization(checkpoint.settings);
        add_pooling_settings(path, checkpoint.settings);
        checkpoint.tensors = read_safetensors(path);
        join_scales(checkpoint.tensors, checkpoint.settings, path.string());
        return checkpoint;
    }
    GgufFile gguf = read_gguf(path);
    Checkpoint checkpoint;
    checkpoint.path = path;
    checkpoint.settings = std::move(gguf.metadata);
    checkpoint.tensors = std::move(gguf.tensors);
    return checkpoint;
}

void Checkpoint::add_projector(const fs::path& file) {
    if (format != Format::Gguf)
        fail("{} is a folder, which holds its own vision tower; leave out --mmproj", path.string());
    GgufFile projector = read_gguf(file);
    const auto architecture = projector.metadata.get<std::string>("general.architecture");
    if (architecture != family()) {
        fail("{} is made for {}, not {}; name this model's own projector", file.string(), quote(architecture),
             quote(family()));
    }
    for (const auto& [name, tensor] : projector.tensors) {
        if (tensors.contains(name)) {
            fail("{} and {} both hold the tensor {}; use --mmproj only for a model that lacks its vision tower",
                 path.string(), file.string(), quote(name));
        }
    }
    tensors.merge(projector.tensors);
    for (const auto& [key, value] : projector.metadata.entries()) {
        if (key.starts_with(architecture + ".vision.")) settings.set(key, value);
    }
}

Metadata Checkpoint::read_image_settings() const {
    if (!fs::is_directory(path)) return Metadata();
    // transformers 5 saves them as a section of another file, and looks there first.
    const Metadata section = read_if_present(path / "processor_config.json").section("image_processor.");
    return section.entries().empty() ? read_if_present(path / "preprocessor_config.json") : section;
}

std::string Checkpoint::family() const {
    return settings.get<std::string>(format == Format::Gguf ? "general.architecture" : "model_type");
}

}  // namespace quern
