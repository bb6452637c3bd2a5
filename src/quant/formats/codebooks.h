// llama.cpp's formats that index a codebook, whose entries choose the levels of 8 weights, or for IQ3 of 4.
//
// In the IQ2 and IQ3 formats the levels are sizes, and the signs are stored apart. All but one of these formats store a
// scale s that stands for 2s + 1.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

template <size_t kEntries>
struct Codebook {
    /// The level of weight i is the low nibble of byte i, and that of weight 4 + i is the high one.
    std::array<uint32_t, kEntries> entries;
    /// Half the size, for looking up in registers: an entry's top 16 bits lie in the gaps between its lower levels,
    /// which are `gap` bits up from them.
    alignas(64) std::array<uint16_t, kEntries> folded;
    int gap;
};

extern const Codebook<2048> kIq1Codebook;
extern const Codebook<256> kIq2XxsCodebook;
extern const Codebook<512> kIq2XsCodebook;
extern const Codebook<1024> kIq2SCodebook;
extern const Codebook<256> kIq3XxsCodebook;
extern const Codebook<512> kIq3SCodebook;

/// Bit 3 of an index is the sign.
inline constexpr std::array<int8_t, 16> kIq2Sizes{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
inline constexpr std::array<int8_t, 16> kIq3XxsSizes{4,  12,  20,  28,  36,  44,  52,  62,
                                                     -4, -12, -20, -28, -36, -44, -52, -62};
inline constexpr std::array<int8_t, 16> kIq3SSizes{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

/// Bit 3 of each nibble of byte k becomes one of 8 signs: sign k in the low nibble, and sign 4 + k in the high one. The
/// signs are byte `n` of a word. The nibbles' other bits are noise.
constexpr auto spread_signs(const auto& block, auto signs, int n) {
    // Each nibble keeps one bit of a copy of the byte, and a sum carries that up to its top.
    return (block.pick_bytes(signs, each_byte(n)) & 0x88442211U) + 0x00446677U;
}

/// Word i of a run, as sizes under signs, from an entry for 8 weights. The run's signs are a byte for each 8.
constexpr auto signed_half(const auto& block, auto entry, auto signs, int i) {
    return byte_bits(entry | (spread_signs(block, signs, i / 2) & each_byte(0x88)), i % 2 * 4, 4);
}

/// The same from an entry for 4 weights.
constexpr auto signed_whole(const auto& block, auto entry, auto signs, int i) {
    return entry | byte_bits(spread_signs(block, signs, i / 2), i % 2 * 4 + 3, 1, 3);
}

/// Where 8 weights have an even number of minuses, only seven signs are stored. This adds the eighth to each byte.
template <class Word>
constexpr Word with_eighths(Word sevens) {
    const Word twos = sevens ^ sevens << 1;
    const Word fours = twos ^ twos << 2;
    return sevens | ((fours ^ fours << 4) & each_byte(0x80));
}

/// The same for four sevens that lie end to end.
template <class Word>
constexpr Word run_signs(Word word) {
    const Word halves = bits(word, 0, 14) | bits(word, 14, 14, 16);
    return with_eighths(halves + (halves & 0x3F803F80U));
}

/// The step, then two words for each group: four indices; four times 7 signs, and the scale.
struct IQ2_XXS {
    static constexpr TensorType kType = TensorType::IQ2_XXS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 16, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr const auto& kCodebook = kIq2XxsCodebook;
    static constexpr int kEntryWords = 2;
    static constexpr auto step(const auto& block) { return block.half(0) * 0.125F; }
    static constexpr auto scale(const auto& block, int g) { return bits(block.word(2 * g + 1), 28, 4, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) { return field(block, 2 * run, 8, e); }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return level_codes<kIq2Sizes, 64>(block, signed_half(block, entry, run_signs(block.word(2 * run + 1)), i));
    }
};

/// The step, then 16 bits for each 8 weights, which are a 9-bit index and 7 signs, then the scales.
struct IQ2_XS {
    static constexpr TensorType kType = TensorType::IQ2_XS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 18, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr const auto& kCodebook = kIq2XsCodebook;
    static constexpr int kEntryWords = 2;
    static constexpr auto step(const auto& block) { return block.half(0) * 0.125F; }
    static constexpr auto scale(const auto& block, int g) { return field(block, 16, 4, g, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) {
        return bits(block.word(2 * run + e / 2), e % 2 * 16, 9);
    }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        // These bytes are the signs of entries 0, 2, 1 and 3.
        const auto signs =
            with_eighths((block.word(2 * run) >> 9 & 0x007F007FU) | (block.word(2 * run + 1) >> 1 & 0x7F007F00U));
        return level_codes<kIq2Sizes, 64>(block,
                                          signed_half(block, entry, signs, (i & 1) | (i & 2) << 1 | (i & 4) >> 1));
    }
};

/// The step, the indices' low bytes, the signs, the indices' top bit pairs, the scales.
struct IQ2_S {
    static constexpr TensorType kType = TensorType::IQ2_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 20, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr const auto& kCodebook = kIq2SCodebook;
    static constexpr int kEntryWords = 2;
    static constexpr auto step(const auto& block) { return block.half(0) * 0.125F; }
    static constexpr auto scale(const auto& block, int g) { return field(block, 18, 4, g, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) {
        return field(block, run, 8, e) | field(block, 16, 2, 4 * run + e, 8);
    }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return level_codes<kIq2Sizes, 64>(block, signed_half(block, entry, block.word(8 + run), i));
    }
};

/// The step, the indices, then for each group a word of signs and a scale as in IQ2_XXS.
struct IQ3_XXS {
    static constexpr TensorType kType = TensorType::IQ3_XXS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 24, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr const auto& kCodebook = kIq3XxsCodebook;
    static constexpr int kEntryWords = 1;
    static constexpr auto step(const auto& block) { return block.half(0) * 0.25F; }
    static constexpr auto scale(const auto& block, int g) { return bits(block.word(16 + g), 28, 4, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) { return field(block, 2 * run, 8, e); }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return level_codes<kIq3XxsSizes, 64>(block, signed_whole(block, entry, run_signs(block.word(16 + run)), i));
    }
};

/// The step, the indices' low bytes, their top bits, the signs, the scales.
struct IQ3_S {
    static constexpr TensorType kType = TensorType::IQ3_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 27, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr const auto& kCodebook = kIq3SCodebook;
    static constexpr int kEntryWords = 1;
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto scale(const auto& block, int g) { return field(block, 26, 4, g, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) {
        return field(block, 2 * run, 8, e) | field(block, 16, 1, 8 * run + e, 8);
    }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return level_codes<kIq3SSizes, 16>(block, signed_whole(block, entry, block.word(18 + run), i));
    }
};

/// The IQ1 levels are -1, 0 and 1, all moved up by an eighth, or down by one. The codes count eighths.
struct Iq1 {
    static constexpr const auto& kCodebook = kIq1Codebook;
    static constexpr int kEntryWords = 2;

    /// The indices' low bytes start at word 0. `high` has an index's top 3 bits from bit `from`.
    static constexpr auto index_under(auto high, int from, const auto& block, int run, int e) {
        return field(block, run, 8, e) | bits(high, from, 3, 8);
    }
    static constexpr auto moved(auto entry, int i, auto down) {
        return byte_bits(entry, i % 2 * 4, 4, 3) + (each_byte(16 - 8 + 1) - (-down & each_byte(2)));
    }
};

/// The step, the indices' low bytes, then 16 high bits for each group: the top 3 bits of its four indices, 3 bits of
/// scale, and whether to move down.
struct IQ1_S : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 12, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0) * 0.125F; }
    static constexpr auto scale(const auto& block, int g) { return bits(field(block, 8, 16, g), 12, 3, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) {
        return index_under(block.word(8 + run / 2), run % 2 * 16 + 3 * e, block, run, e);
    }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return moved(entry, i, field(block, 8, 1, 16 * run + 15));
    }
};

/// The indices' low bytes; a high nibble for each, which is its top 3 bits and whether to move down; then four times 16
/// bits, which are four 3-bit scales and a nibble of the step.
struct IQ1_M : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_M;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 14, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) {
        const auto nibble = [&](int n) { return field(block, 12, 4, 4 * n + 3, 4 * n); };
        return block.low_half(nibble(0) | nibble(1) | nibble(2) | nibble(3)) * 0.125F;
    }
    static constexpr auto scale(const auto& block, int g) {
        return bits(field(block, 12, 16, g / 4), g % 4 * 3, 3, 1) + 1;
    }
    static constexpr auto index(const auto& block, int run, int e) {
        return index_under(block.word(8 + run / 2), run % 2 * 16 + 4 * e, block, run, e);
    }
    static constexpr auto codes(const auto& block, int run, int i, auto entry) {
        return moved(entry, i, bits(field(block, 8, 16, run), i / 2 * 4 + 3, 1));
    }
};

/// One row of IQ1_S_R4: a block is one group of IQ1_S. Its two halves share the scale, and so IQ1_M_32's kernel.
struct IQ1_S_32 : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_S_32;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 0, .words = 1, .tail_halves = 1, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 32, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) { return RowHalf::step(block) * 0.125F; }
    static constexpr auto scale(const auto& block, int /*g*/) { return bits(block.half_bits(0), 12, 3, 1) + 1; }
    static constexpr auto index(const auto& block, int run, int e) {
        return index_under(block.half_bits(0), 3 * e, block, run, e);
    }
    static constexpr auto codes(const auto& block, int /*run*/, int i, auto entry) {
        return moved(entry, i, bits(block.half_bits(0), 15, 1));
    }
};

/// One row of IQ1_M_R4: four low bytes and high nibbles as in IQ1_M, then two nibbles that are the scales themselves.
struct IQ1_M_32 : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_M_32;
    static constexpr Layout kLayout{
        .weights = 32, .head_halves = 0, .words = 1, .tail_halves = 1, .tail_bytes = 1, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 32, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) { return RowHalf::step(block) * 0.125F; }
    static constexpr auto scale(const auto& block, int g) { return bits(block.byte(0), 4 * g, 4); }
    static constexpr auto index(const auto& block, int run, int e) {
        return index_under(block.half_bits(0), 4 * e, block, run, e);
    }
    static constexpr auto codes(const auto& block, int /*run*/, int i, auto entry) {
        return moved(entry, i, bits(block.half_bits(0), i / 2 * 4 + 3, 1));
    }
};

}  // namespace quern::format
