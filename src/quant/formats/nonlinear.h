// llama.cpp's formats whose nibbles choose among unevenly spaced levels.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// As `kvalues_iq4nl` in llama.cpp.
inline constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};

/// Laid out as Q4_0.
struct IQ4_NL {
    static constexpr TensorType kType = TensorType::IQ4_NL;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kIq4Levels, 128>(block, nibbles(block, 0, 4, i));
    }
};

/// The step, the top bit pairs of 8 scales, their low nibbles, then each group's nibbles as in Q4_0.
struct IQ4_XS {
    static constexpr TensorType kType = TensorType::IQ4_XS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 2, .words = 33, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto scale(const auto& block, int g) {
        return (field(block, 0, 4, g) | bits(block.half_bits(1), 2 * g, 2, 4)) - 32;
    }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kIq4Levels, 128>(block, nibbles(block, 1, 4, i));
    }
};

}  // namespace quern::format
