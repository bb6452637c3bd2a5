// Formats whose weights are floats. Such a format has no coding, but a `value(block)`, or `value(block, i)` if a block
// has more than one weight.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

struct F32 {
    static constexpr TensorType kType = TensorType::F32;
    static constexpr Layout kLayout{.weights = 1, .head_halves = 0, .words = 1, .tail_halves = 0};
    static constexpr auto value(const auto& block) { return block.as_float(block.word(0)); }
};

struct F16 {
    static constexpr TensorType kType = TensorType::F16;
    static constexpr Layout kLayout{.weights = 1, .head_halves = 1, .words = 0, .tail_halves = 0};
    static constexpr auto value(const auto& block) { return block.half(0); }
};

struct BF16 {
    static constexpr TensorType kType = TensorType::BF16;
    static constexpr Layout kLayout = F16::kLayout;
    static constexpr auto value(const auto& block) { return block.bfloat(0); }
};

}  // namespace quern::format
