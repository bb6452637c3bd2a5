// Tensors made from a safetensors file's FP8 or FP4 codes, and their scales.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "checkpoint/tensor.h"

namespace quern {

constexpr std::string_view kFp8Dtype = "F8_E4M3";

/// The part of a matrix that shares a scale. Those at the edges may be smaller.
struct Tile {
    int64_t rows;
    int64_t columns;
};

/// `scales` has one for each matrix, each row, or each of one of `tiles`. The result stays FP8 if runs of 32 weights
/// share a scale, and is otherwise F32.
Tensor from_fp8(const Tensor& codes, const Tensor& scales, std::span<const Tile> tiles, const std::string& origin);

/// `codes` is [..., blocks, 16] or [..., 16 * blocks] bytes, each two weights with the first in its low nibble.
/// `scales` is [..., blocks] exponents.
Tensor from_mxfp4(const Tensor& codes, const Tensor& scales, const std::string& origin);

}  // namespace quern
