// Formats for models that were trained with two or three levels.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// 64 bytes of bit pairs, then the step.
struct TQ2_0 {
    static constexpr TensorType kType = TensorType::TQ2_0;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 16, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 256, .bits = 2, .zero = 1, .has_mins = false};
    static auto step(const auto& block) { return block.half(0); }
    static auto codes(const auto& block, int i) { return bit_pairs(block, 0, 8, i); }
};

}  // namespace quern::format
