// The plainest formats: blocks of 32 evenly spaced weights with one step.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// The step, then 16 bytes: weights 0-15 in the low nibbles, 16-31 in the high ones.
struct Q4_0 {
    static constexpr TensorType kType = TensorType::Q4_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 4, .zero = 8, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) { return nibbles(block, 0, 4, i); }
};

/// Q4_0 with a second F16 after the step: the weight whose code is 0.
struct Q4_1 {
    static constexpr TensorType kType = TensorType::Q4_1;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 2, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 4, .zero = 0, .has_mins = true};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto min_step(const auto& block) { return -block.half(1); }
    static constexpr auto codes(const auto& block, int i) { return Q4_0::codes(block, i); }
};

/// Q4_0 with a word before the nibbles, whose bit i is the top bit of weight i.
struct Q5_0 {
    static constexpr TensorType kType = TensorType::Q5_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 5, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) {
        const auto top = spread_bits(block.word(0), 4 * i, 4);
        return nibbles(block, 1, 4, i) | top;
    }
};

/// Is to Q5_0 as Q4_1 is to Q4_0.
struct Q5_1 {
    static constexpr TensorType kType = TensorType::Q5_1;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 2, .words = 5, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 5, .zero = 0, .has_mins = true};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto min_step(const auto& block) { return -block.half(1); }
    static constexpr auto codes(const auto& block, int i) { return Q5_0::codes(block, i); }
};

/// Q4_0 with 8 bytes before the nibbles. Byte j has the top bit pairs of weights j, j+16, j+8 and j+24.
struct Q6_0 {
    static constexpr TensorType kType = TensorType::Q6_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 6, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 6, .zero = 32, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) {
        return nibbles(block, 2, 4, i) | byte_bits(block.word(i % 2), i / 2 % 2 * 4 + i / 4 * 2, 2, 4);
    }
};

/// The step, then 32 signed bytes.
struct Q8_0 {
    static constexpr TensorType kType = TensorType::Q8_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 8, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) { return block.word(i) ^ each_byte(0x80); }
};

/// Signed bytes. The header's second word is not needed.
struct Q8_KV : RowFloat {
    static constexpr TensorType kType = TensorType::Q8_KV;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 0, .words = 8, .tail_halves = 0, .header_bytes = 8};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto codes(const auto& block, int i) { return Q8_0::codes(block, i); }
};

}  // namespace quern::format
