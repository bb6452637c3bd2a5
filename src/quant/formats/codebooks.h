// llama.cpp's formats that index a codebook, whose entries choose the levels of 8 weights, or for IQ3 of 4.
//
// In the IQ2 and IQ3 formats the levels are sizes, and the signs are stored apart. All but one of these formats store a
// scale s that stands for 2s + 1.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// The level of weight i is the low nibble of byte i, and that of weight 4 + i is the high one.
template <size_t kEntries>
using Codebook = std::array<uint32_t, kEntries>;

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

/// Word i's half of an entry for 8 weights.
auto entry_half(const auto& block, const auto& codebook, auto index, int i) {
    return byte_bits(block.gather(codebook.data(), index), i % 2 * 4, 4);
}

/// Word i's half of 8 signs, each in bit 3 of a byte. Seven are stored, and the last makes the number of minuses even.
auto even_signs(const auto& block, auto word, int from, int i) {
    static constexpr ByteTable kOddToTop{0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    if (i % 2 == 0) return spread_bits(word, from, 3);
    const auto seven = bits(word, from, 7);
    return spread_bits(seven | block.lookup(kOddToTop, seven ^ seven >> 4), 4, 3);
}

/// The step, then two words for each group: four indices; four times 7 signs, and the scale.
struct IQ2_XXS {
    static constexpr TensorType kType = TensorType::IQ2_XXS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 16, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr bool kCostly = true;
    static auto step(const auto& block) { return block.half(0) * 0.125F; }
    static auto scale(const auto& block, int g) { return bits(block.word(2 * g + 1), 28, 4, 1) + 1; }
    static auto codes(const auto& block, int i) {
        const auto sizes = entry_half(block, kIq2XxsCodebook, bits(block.word(i / 8 * 2), i / 2 % 4 * 8, 8), i);
        return level_codes<kIq2Sizes, 64>(block,
                                          sizes | even_signs(block, block.word(i / 8 * 2 + 1), i / 2 % 4 * 7, i));
    }
};

/// The step, then 16 bits for each 8 weights, which are a 9-bit index and 7 signs, then the scales.
struct IQ2_XS {
    static constexpr TensorType kType = TensorType::IQ2_XS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 18, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr bool kCostly = true;
    static auto step(const auto& block) { return block.half(0) * 0.125F; }
    static auto scale(const auto& block, int g) { return field(block, 16, 4, g, 1) + 1; }
    static auto codes(const auto& block, int i) {
        const auto word = block.word(i / 4);
        const int from = i / 2 % 2 * 16;
        const auto sizes = entry_half(block, kIq2XsCodebook, bits(word, from, 9), i);
        return level_codes<kIq2Sizes, 64>(block, sizes | even_signs(block, word, from + 9, i));
    }
};

/// The step, the indices' low bytes, the signs, the indices' top bit pairs, the scales.
struct IQ2_S {
    static constexpr TensorType kType = TensorType::IQ2_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 20, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr bool kCostly = true;
    static auto step(const auto& block) { return block.half(0) * 0.125F; }
    static auto scale(const auto& block, int g) { return field(block, 18, 4, g, 1) + 1; }
    static auto codes(const auto& block, int i) {
        const auto sizes =
            entry_half(block, kIq2SCodebook, field(block, 0, 8, i / 2) | field(block, 16, 2, i / 2, 8), i);
        return level_codes<kIq2Sizes, 64>(block, sizes | spread_bits(block.word(8 + i / 8), i % 8 * 4, 3));
    }
};

/// The step, the indices, then for each group a word of signs and a scale as in IQ2_XXS.
struct IQ3_XXS {
    static constexpr TensorType kType = TensorType::IQ3_XXS;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 24, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 7, .zero = 64, .has_mins = false};
    static constexpr bool kCostly = true;
    static auto step(const auto& block) { return block.half(0) * 0.25F; }
    static auto scale(const auto& block, int g) { return bits(block.word(16 + g), 28, 4, 1) + 1; }
    static auto codes(const auto& block, int i) {
        const auto sizes = block.gather(kIq3XxsCodebook.data(), field(block, 0, 8, i));
        return level_codes<kIq3XxsSizes, 64>(block,
                                             sizes | even_signs(block, block.word(16 + i / 8), i / 2 % 4 * 7, i));
    }
};

/// The step, the indices' low bytes, their top bits, the signs, the scales.
struct IQ3_S {
    static constexpr TensorType kType = TensorType::IQ3_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 27, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr bool kCostly = true;
    static auto step(const auto& block) { return block.half(0); }
    static auto scale(const auto& block, int g) { return field(block, 26, 4, g, 1) + 1; }
    static auto codes(const auto& block, int i) {
        const auto sizes = block.gather(kIq3SCodebook.data(), field(block, 0, 8, i) | field(block, 16, 1, i, 8));
        return level_codes<kIq3SSizes, 16>(block, sizes | spread_bits(block.word(18 + i / 8), i % 8 * 4, 3));
    }
};

/// The IQ1 levels are -1, 0 and 1, all moved up by an eighth, or down by one. The codes count eighths.
struct Iq1 {
    static constexpr bool kCostly = true;

    /// `high` is as in IQ1_S.
    static auto s_codes(const auto& block, auto high, int i) {
        return moved(block, bits(high, i / 2 % 4 * 3, 3, 8), bits(high, 15, 1), i);
    }
    /// `high` is as in IQ1_M.
    static auto m_codes(const auto& block, auto high, int i) { return moved(block, bits(high, 0, 3, 8), high >> 3, i); }

private:
    /// The indices' low bytes start at word 0.
    static auto moved(const auto& block, auto top, auto down, int i) {
        const auto levels = entry_half(block, kIq1Codebook, field(block, 0, 8, i / 2) | top, i);
        return (levels << 3) + (each_byte(16 - 8 + 1) - down * each_byte(2));
    }
};

/// The step, the indices' low bytes, then 16 high bits for each group: the top 3 bits of its four indices, 3 bits of
/// scale, and whether to move down.
struct IQ1_S : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_S;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 1, .words = 12, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static auto step(const auto& block) { return block.half(0) * 0.125F; }
    static auto scale(const auto& block, int g) { return bits(field(block, 8, 16, g), 12, 3, 1) + 1; }
    static auto codes(const auto& block, int i) { return s_codes(block, field(block, 8, 16, i / 8), i); }
};

/// The indices' low bytes; a high nibble for each, which is its top 3 bits and whether to move down; then four times 16
/// bits, which are four 3-bit scales and a nibble of the step.
struct IQ1_M : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_M;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 14, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static auto step(const auto& block) {
        const auto nibble = [&](int n) { return field(block, 12, 4, 4 * n + 3, 4 * n); };
        return block.low_half(nibble(0) | nibble(1) | nibble(2) | nibble(3)) * 0.125F;
    }
    static auto scale(const auto& block, int g) { return bits(field(block, 12, 16, g / 4), g % 4 * 3, 3, 1) + 1; }
    static auto codes(const auto& block, int i) { return m_codes(block, field(block, 8, 4, i / 2), i); }
};

/// One row of IQ1_S_R4: a block is one group of IQ1_S. Its two halves share the scale, and so IQ1_M_32's kernel.
struct IQ1_S_32 : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_S_32;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 0, .words = 1, .tail_halves = 1, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 32, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static auto step(const auto& block) { return RowHalf::step(block) * 0.125F; }
    static auto scale(const auto& block, int /*g*/) { return bits(block.half_bits(0), 12, 3, 1) + 1; }
    static auto codes(const auto& block, int i) { return s_codes(block, block.half_bits(0), i); }
};

/// One row of IQ1_M_R4: four low bytes and high nibbles as in IQ1_M, then two nibbles that are the scales themselves.
struct IQ1_M_32 : Iq1 {
    static constexpr TensorType kType = TensorType::IQ1_M_32;
    static constexpr Layout kLayout{
        .weights = 32, .head_halves = 0, .words = 1, .tail_halves = 1, .tail_bytes = 1, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 32, .group = 16, .bits = 5, .zero = 16, .has_mins = false};
    static auto step(const auto& block) { return RowHalf::step(block) * 0.125F; }
    static auto scale(const auto& block, int g) { return bits(block.byte(0), 4 * g, 4); }
    static auto codes(const auto& block, int i) { return m_codes(block, bits(block.half_bits(0), i / 2 * 4, 4), i); }
};

}  // namespace quern::format
