#pragma once

#include <cstddef>
#include <span>

#include "quant/tensor_type.h"

namespace quern {

/// Fills `values`, a whole number of blocks, from the stored blocks at `bytes`.
void decode(TensorType type, const std::byte* bytes, std::span<float> values);

}  // namespace quern
