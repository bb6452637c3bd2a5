#pragma once

#include <optional>

#include "backend/cuda/placement.h"

namespace quern::cuda {

/// Runs a small model, which needs every kernel, on the GPU and on the CPU. Returns what went wrong, if anything.
std::optional<std::string> self_test(const std::shared_ptr<const Gpu>& gpu);

}  // namespace quern::cuda
