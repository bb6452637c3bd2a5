#pragma once

#include <filesystem>
#include <limits>

#include "adapters/adapter.h"

namespace quern {

/// Layers count from 0, and both ends are included.
struct LayerRange {
    int first = 0;
    int last = std::numeric_limits<int>::max();
};

/// Reads llama.cpp's format, in which the tensor "direction.N" is added to the stream after layer N.
Adapter read_control_vector(const std::filesystem::path& path, const Model& model, LayerRange layers = {});

}  // namespace quern
