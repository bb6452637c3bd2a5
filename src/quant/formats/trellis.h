// ik_llama.cpp's trellis formats. A stored seed starts a random number generator, which gives the levels of 8 weights,
// or for IQ4_KT of 4.
#pragma once

#include <cmath>

#include "quant/formats/nonlinear.h"

namespace quern::format {

struct Trellis : RowFloat {
    static constexpr bool kCostly = true;

    /// The codes of the four weights from a seed's weight `first` on. Each multiplies the state, and its level is the
    /// sum of the low 6 bits of the state's bytes, less 126.
    template <class Word>
    static constexpr Word generate(const auto& block, Word seed, int first) {
        constexpr std::array<uint32_t, 8> kMultipliers = [] {
            std::array<uint32_t, 8> powers{0xCBAC1FED};
            for (size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * powers[0];
            return powers;
        }();
        const auto state = [&](int k) { return (seed + 4096) * kMultipliers[first + k] & each_byte(0x3F); };
        return block.byte_sums(state(0), state(1), state(2), state(3)) + each_byte(128 - 126);
    }
};

/// A byte for each group, with the index of its scale among the IQ4 levels, under bit 12 of its four seeds. Then the
/// seeds' low bytes, and their next nibbles.
struct IQ1_KT : Trellis {
    static constexpr TensorType kType = TensorType::IQ1_KT;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 14, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        return level_codes<kIq4Levels, 0>(block, field(block, 0, 4, 2 * g));
    }
    static constexpr auto codes(const auto& block, int i) {
        const auto top = bits(field(block, 0, 8, i / 8), 4 + i / 2 % 4, 1, 12);
        return generate(block, field(block, 2, 8, i / 2) | split_nibble(block, 10, 16, i / 2, 8) | top, i % 2 * 4);
    }
};

/// The indices of the scales among the IQ4 levels, then 16-bit seeds.
struct IQ2_KT : Trellis {
    static constexpr TensorType kType = TensorType::IQ2_KT;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 17, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr float kGain = 1.05F;
    static constexpr auto scale(const auto& block, int g) {
        return level_codes<kIq4Levels, 0>(block, split_nibble(block, 0, 4, g));
    }
    static constexpr auto codes(const auto& block, int i) {
        return generate(block, field(block, 1, 16, i / 2), i % 2 * 4);
    }
};

/// The scales, 16-bit seeds that give only the weights' sizes, then their signs.
struct IQ3_KT : Trellis {
    static constexpr TensorType kType = TensorType::IQ3_KT;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 25, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr float kGain = 1.01F;
    static constexpr auto scale(const auto& block, int g) { return split_nibble(block, 0, 4, g); }
    static constexpr auto codes(const auto& block, int i) {
        const auto generated = IQ2_KT::codes(block, i);
        // A code's top bit is clear if its level is negative, and 256 - code negates the level.
        const auto negate = byte_bits(~generated, 7, 1) ^ single_bits(block, 17, i, 0);
        return (generated ^ negate * 0xFF) + negate;
    }
    /// A zero keeps its sign.
    static constexpr float decoded(const auto& block, int i, float level) {
        return std::copysign(level, bits(single_bits(block, 17, i / 4, 0), i % 4 * 8, 1) != 0 ? -1.0F : 1.0F);
    }
};

/// A word for each group: bit 15 of all its seeds, 7 bits of scale, and bits 12-14 of each of its eight seeds. Then the
/// seeds' low bytes, and their next nibbles.
struct IQ4_KT : Trellis {
    static constexpr TensorType kType = TensorType::IQ4_KT;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 32, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) { return bits(block.word(g), 1, 7) - 64; }
    static constexpr auto codes(const auto& block, int i) {
        const auto top = bits(block.word(i / 8), 0, 1, 15) | bits(block.word(i / 8), 8 + i % 8 * 3, 3, 12);
        return generate(block, field(block, 8, 8, i) | split_nibble(block, 24, 32, i, 8) | top, 0);
    }
};

}  // namespace quern::format
