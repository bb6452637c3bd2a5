// Reads GGUF versions 2 and 3.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/metadata.h"
#include "checkpoint/tensor.h"

namespace quern {

struct GgufFile {
    Metadata metadata;
    TensorMap tensors;  ///< Empty in a vocabulary-only file.
};

/// Each tensor of a file with these settings starts at a multiple of this many bytes.
int gguf_alignment(const Metadata& metadata);

/// Maps a file. Given the first part of a split model, NAME-00001-of-0000N.gguf, it maps them all.
GgufFile read_gguf(const std::filesystem::path& path);

/// One file's settings alone. Its tensors and the other parts of a split model need not be there.
Metadata read_gguf_metadata(const std::filesystem::path& path);

/// Finds `general.architecture` in the first bytes of a file; empty if they end before it.
std::optional<std::string> peek_gguf_architecture(std::span<const std::byte> start, const std::string& origin);
/// Likewise for the list of tensors, without their bytes.
std::optional<std::vector<Tensor>> peek_gguf_tensors(std::span<const std::byte> start, const std::string& origin);

}  // namespace quern
