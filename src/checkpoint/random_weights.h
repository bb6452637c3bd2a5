#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quern {

/// A model's settings with made-up weights, which run as fast and take as much memory as real ones. `path` is a
/// config.json under any name, a folder that holds one, or a GGUF file. A family sees none of its tensors.
///
/// A tensor's rows are its last axis. One with a single row is F32, from 0.5 to 1. Any other is of `type`, or Q8_0 or
/// else F16 if its rows do not divide into blocks, and a product with it is about as large as the input. The values
/// depend only on the name, shape and type. `make_tensor` is for one thread at a time.
Checkpoint with_random_weights(const std::filesystem::path& path, TensorType type);

/// Replaces the named tensors with such ones, each of its own type.
void give_random_weights(Checkpoint& checkpoint, const std::map<std::string, TensorType>& types);

}  // namespace quern
