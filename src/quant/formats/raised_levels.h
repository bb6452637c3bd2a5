// ik_llama.cpp's formats with unevenly spaced levels. In all but IQ2_KL a group has a flag that raises its levels a
// little.
//
// The K formats have groups of 16 and a step in each block. The others have groups of 32 and a step for the row.
#pragma once

#include <cmath>

#include "quant/formats/nonlinear.h"

namespace quern::format {

/// As `iq2nl_values`, `iq3nl_values`, `iq5nl_values` and `iq6nl_values` in ik_llama.cpp.
inline constexpr std::array<int8_t, 4> kIq2Levels{-31, -13, 1, 17};
inline constexpr std::array<int8_t, 8> kIq3Levels{-63, -40, -23, -10, 1, 13, 28, 47};
inline constexpr std::array<int8_t, 32> kIq5Levels{-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36,
                                                   -30,  -24,  -18,  -12, -6,  -1,  5,   11,  17,  23,  29,
                                                   36,   43,   51,   59,  68,  77,  87,  97,  109, 121};
inline constexpr std::array<int8_t, 64> kIq6Levels{
    -127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54, -51, -47, -44, -40, -37, -34,
    -31,  -28,  -25,  -22,  -19,  -16, -13, -11, -8,  -5,  -2,  0,   3,   6,   9,   12,  14,  17,  20,  23,  27,  30,
    33,   36,   40,   44,   47,   51,  55,  59,  63,  68,  72,  77,  82,  87,  92,  98,  103, 109, 115, 121};
/// The first and second levels of its `iq2kl_values`.
inline constexpr std::array<int8_t, 32> kIq2KlFirsts{-63, -63, -40, -40, -40, -40, -23, -23, -23, -23, -23,
                                                     -10, -10, -10, -10, 1,   1,   1,   1,   1,   13,  13,
                                                     13,  13,  13,  28,  28,  28,  28,  28,  47,  47};
inline constexpr std::array<int8_t, 32> kIq2KlSeconds{-23, 13, -63, -10, 13,  47,  -40, -23, 1,   13,  28,
                                                      -63, 1,  13,  47,  -23, -10, 1,   13,  28,  -40, -23,
                                                      -10, 1,  13,  -63, -23, 1,   28,  47,  -23, 13};

/// `amount` in each byte if `flag` is 1, and nothing if it is 0.
constexpr auto lift(const auto& block, auto flag, uint32_t amount) { return block.pick_bytes(flag * amount, 0); }

/// The codes of each width, from their indices and the group's flag.
constexpr auto iq2_codes(const auto& block, auto indices, auto flag) {
    return level_codes<kIq2Levels, 32>(block, indices) + lift(block, flag, 5);
}
constexpr auto iq3_codes(const auto& block, auto indices, auto flag) {
    return level_codes<kIq3Levels, 64>(block, indices) + lift(block, flag, 4);
}
constexpr auto iq4_codes(const auto& block, auto indices, auto flag) {
    return level_codes<kIq4Levels, 128>(block, indices) + lift(block, flag, 4);
}
constexpr auto iq5_codes(const auto& block, auto low, auto fifths, auto flag) {
    return level_codes<kIq5Levels, 128>(block, low, fifths) + lift(block, flag, 2);
}

/// A K block starts with the step and the flags.
struct FlaggedBlock {
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto flag(const auto& block, int i) { return bits(block.half_bits(1), i / 4, 1); }
};

/// Then the scales, and bit pairs as in Q2_K.
struct IQ2_K : FlaggedBlock {
    static constexpr TensorType kType = TensorType::IQ2_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 2, .words = 18, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 6, .zero = 32, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) { return field(block, 0, 4, g) - 8; }
    static constexpr auto codes(const auto& block, int i) {
        return iq2_codes(block, bit_pairs(block, 2, 8, i), flag(block, i));
    }
};

/// Then the scales' signs, nibbles s for their sizes 2s + 1, bit pairs, and top bits.
struct IQ3_K : FlaggedBlock {
    static constexpr TensorType kType = TensorType::IQ3_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 3, .words = 26, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        // The negative of an odd number has every bit flipped but the lowest.
        return (field(block, 0, 4, g, 1) ^ -bits(block.half_bits(2), g, 1)) | 1;
    }
    static constexpr auto codes(const auto& block, int i) {
        return iq3_codes(block, bit_pairs(block, 2, 8, i) | single_bits(block, 18, i, 2), flag(block, i));
    }
};

/// Then the scales' top bit pairs, their low nibbles, and nibbles as in IQ4_XS.
struct IQ4_K : FlaggedBlock {
    static constexpr TensorType kType = TensorType::IQ4_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 2, .words = 35, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        return (field(block, 1, 4, g) | field(block, 0, 2, g, 4)) - 32;
    }
    static constexpr auto codes(const auto& block, int i) {
        return iq4_codes(block, nibbles(block, 3, 4, i), flag(block, i));
    }
};

/// Then scales as in IQ4_K, nibbles as in Q4_K, and top bits.
struct IQ5_K : FlaggedBlock {
    static constexpr TensorType kType = TensorType::IQ5_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 2, .words = 43, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr bool kCostly = true;
    static constexpr auto scale(const auto& block, int g) { return IQ4_K::scale(block, g); }
    static constexpr auto codes(const auto& block, int i) {
        return iq5_codes(block, nibbles(block, 3, 8, i), single_bits(block, 35, i, 7), flag(block, i));
    }
};

/// Then the scales as signed bytes, nibbles as in Q4_K, and top bit pairs.
struct IQ6_K : FlaggedBlock {
    static constexpr TensorType kType = TensorType::IQ6_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 2, .words = 52, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr bool kCostly = true;
    static constexpr auto scales(const auto& block, int i) { return block.word(i); }
    static constexpr auto indices(const auto& block, int i) {
        return nibbles(block, 4, 8, i) | bit_pairs(block, 36, 8, i, 4);
    }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kIq6Levels, 128>(block, indices(block, i)) + lift(block, flag(block, i), 1);
    }
    /// The cubic that the levels were rounded from.
    static constexpr float decoded(const auto& block, int i, float /*level*/) {
        const auto x = static_cast<float>(bits(indices(block, i / 4), i % 4 * 8, 8));
        return std::fma(std::fma(std::fma(0.0011972F, x, -0.11218F), x, 6.2568F), x, -127.0F) + flag(block, i / 4);
    }
};

/// The flags, the scales' top bits, their low nibbles, then bit pairs.
struct IQ2_KS : RowHalf {
    static constexpr TensorType kType = TensorType::IQ2_KS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 17, .tail_halves = 0, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 6, .zero = 32, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        return (field(block, 0, 4, g) | bits(block.half_bits(0), 8 + g, 1, 4)) - 16;
    }
    static constexpr auto codes(const auto& block, int i) {
        return iq2_codes(block, bit_pairs(block, 1, 8, i), bits(block.half_bits(0), i / 8, 1));
    }
};

/// The scales' top bits, the flags, the scales' low nibbles, bit pairs, then top bits.
struct IQ3_KS : RowHalf {
    static constexpr TensorType kType = TensorType::IQ3_KS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 25, .tail_halves = 0, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        return (split_nibble(block, 0, 4, g) | bits(block.half_bits(0), g, 1, 4)) - 16;
    }
    static constexpr auto codes(const auto& block, int i) {
        const auto indices = bit_pairs(block, 1, 8, i) | single_bits(block, 17, i, 2);
        return iq3_codes(block, indices, bits(block.half_bits(0), 8 + i / 8, 1));
    }
};

/// A byte for each group, whose lowest bit is the flag and whose others make an odd scale. Then nibbles as in IQ4_XS.
struct IQ4_KS : RowFloat {
    static constexpr TensorType kType = TensorType::IQ4_KS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 34, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) { return (field(block, 0, 8, g) & 0xFE) - 127; }
    static constexpr auto codes(const auto& block, int i) {
        return iq4_codes(block, nibbles(block, 2, 4, i), field(block, 0, 1, i / 8 * 8));
    }
};

/// The groups' bytes as in IQ4_KS, nibbles as in Q4_K, then top bits.
struct IQ5_KS : RowFloat {
    static constexpr TensorType kType = TensorType::IQ5_KS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 42, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) { return IQ4_KS::scale(block, g); }
    static constexpr auto codes(const auto& block, int i) {
        return iq5_codes(block, nibbles(block, 2, 8, i), single_bits(block, 34, i, 7), field(block, 0, 1, i / 8 * 8));
    }
};

/// IQ4_KS with a group's byte spread over the lowest bits of its eight 16-bit fields. The Gray code of a field without
/// that bit is its four nibbles.
struct IQ4_KSS : RowFloat {
    static constexpr TensorType kType = TensorType::IQ4_KSS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 32, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static constexpr auto scale(const auto& block, int g) {
        const auto lowest = [&](int k) { return (block.word(4 * g + k) & 0x00010001U) << (2 * k); };
        const auto apart = lowest(0) | lowest(1) | lowest(2) | lowest(3);
        return ((apart | apart >> 15) & 0xFE) - 127;
    }
    static constexpr auto codes(const auto& block, int i) {
        const auto fields = block.word(i / 8 * 4 + i % 4) & 0xFFFEFFFEU;
        return iq4_codes(block, byte_bits(fields ^ fields >> 1, i / 4 % 2 * 4, 4), block.word(i / 8 * 4) & 1);
    }
};

/// A 5-bit index chooses the levels of two weights. The scales' top bit pairs, their low nibbles, the indices' low
/// nibbles, then 16 bytes in which bit g is the top bit of an index of group g.
struct IQ2_KL : RowHalf {
    static constexpr TensorType kType = TensorType::IQ2_KL;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 21, .tail_halves = 0, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr bool kCostly = true;
    static constexpr auto scale(const auto& block, int g) {
        return (split_nibble(block, 0, 4, g) | bits(block.half_bits(0), 2 * g, 2, 4)) - 32;
    }
    static constexpr auto codes(const auto& block, int i) {
        const auto low = nibbles(block, 1, 4, i / 2);
        const auto fifths = byte_bits(block.word(17 + i / 2 % 4), i / 8, 1, 7);
        const auto firsts = level_codes<kIq2KlFirsts, 64>(block, low, fifths);
        const auto seconds = level_codes<kIq2KlSeconds, 64>(block, low, fifths);
        // These have the pairs of indices 0 and 2, and of indices 1 and 3.
        const auto even = (firsts & 0x00FF00FFU) | (seconds & 0x00FF00FFU) << 8;
        const auto odd = (firsts & 0xFF00FF00U) >> 8 | (seconds & 0xFF00FF00U);
        return bits(even, i % 2 * 16, 16) | bits(odd, i % 2 * 16, 16, 16);
    }
};

}  // namespace quern::format
