// BitNet's matrices, whose weights are -1, 0 or 1 times one scale. They become IQ2_BN, or F32 if their rows are not
// whole blocks of that.
#pragma once

#include <string>

#include "checkpoint/tensor.h"

namespace quern {

/// From the weights of training: the scale is their mean magnitude, and each is rounded to the nearest of the three.
Tensor ternarized(const Tensor& matrix);

/// `codes` is bytes, for a quarter of the rows each. Pair b of a byte's bits, less 1, is a weight in the b-th quarter.
Tensor from_packed_ternary(const Tensor& codes, float scale, const std::string& origin);

}  // namespace quern
