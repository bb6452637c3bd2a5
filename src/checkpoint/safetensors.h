#pragma once

#include <filesystem>

#include "checkpoint/tensor.h"

namespace quern {

/// Maps a folder's weights: model.safetensors, or the shards that model.safetensors.index.json lists.
TensorMap read_safetensors(const std::filesystem::path& folder);

TensorMap read_safetensors_file(const std::filesystem::path& path);

}  // namespace quern
