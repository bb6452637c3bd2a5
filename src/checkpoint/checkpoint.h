#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "checkpoint/metadata.h"
#include "checkpoint/tensor.h"

namespace quern {

/// A model's settings and tensors, from a GGUF file or a safetensors folder.
struct Checkpoint {
    enum class Format { Gguf, Safetensors };

    /// Reads the settings alone, which is enough for the tokenizer and chat template. A folder need not have any.
    static Checkpoint open_settings(const std::filesystem::path& path);
    /// Also maps the tensors.
    static Checkpoint open(const std::filesystem::path& path);

    /// Adds the vision tower that some GGUF models keep in a second file.
    void add_projector(const std::filesystem::path& file);

    /// How a folder wants its images prepared. Empty if it does not say.
    Metadata read_image_settings() const;

    /// GGUF's architecture, or config.json's model_type.
    std::string family() const;

    Format format = Format::Gguf;
    std::filesystem::path path;
    Metadata settings;    ///< The GGUF header, or config.json.
    Metadata generation;  ///< generation_config.json, if there is one.

    TensorMap tensors;
    /// If set, stands in for `tensors`, so that settings alone can run: it makes each tensor that a family requires.
    std::function<Tensor(const std::string& name, const Shape& shape)> make_tensor;
};

}  // namespace quern
