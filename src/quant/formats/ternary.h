// Formats for models that were trained with two or three levels.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// The step, then a bit for each weight: 1 for the step and 0 for its negative.
struct Q1_0 {
    static constexpr TensorType kType = TensorType::Q1_0;
    static constexpr Layout kLayout{.weights = 128, .head_halves = 1, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 128, .group = 128, .bits = 2, .zero = 1, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) { return spread_bits(block.word(i / 8), i % 8 * 4, 1); }
};

/// The step, then a pair of bits for each weight.
struct Q2_0 {
    static constexpr TensorType kType = TensorType::Q2_0;
    static constexpr Layout kLayout{.weights = 64, .head_halves = 1, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 64, .group = 64, .bits = 2, .zero = 1, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) { return spread_fields(block.word(i / 4), i % 4 * 8, 2); }
};

/// Up to the fourth. They are the bytes of the constant.
constexpr uint32_t power_of_3(int n) { return 0x51'1B'09'03'01ULL >> (8 * n) & 0xFFU; }

/// Runs of 32, 16 and 4 bytes of ternary digits, then the step. A run gives all its first digits, then its second ones.
struct TQ1_0 {
    static constexpr TensorType kType = TensorType::TQ1_0;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 13, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 256, .bits = 2, .zero = 1, .has_mins = false};

    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) {
        const auto word = block.word(i < 40 ? i % 8 : i < 60 ? 8 + i % 4 : 12);
        const uint32_t power = power_of_3(i < 40 ? i / 8 : i < 60 ? (i - 40) / 4 : i - 60);
        return block.ternary_digits(word, each_byte(power));
    }
};

/// 64 bytes of bit pairs, then the step.
struct TQ2_0 {
    static constexpr TensorType kType = TensorType::TQ2_0;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 16, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 256, .bits = 2, .zero = 1, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto codes(const auto& block, int i) { return bit_pairs(block, 0, 8, i); }
};

/// Each 16 weights take three bytes of ternary digits, last digit first, and one more digit from the odd byte.
struct IQ1_BN : RowHalf {
    static constexpr TensorType kType = TensorType::IQ1_BN;
    static constexpr Layout kLayout{
        .weights = 64, .head_halves = 0, .words = 3, .tail_halves = 0, .tail_bytes = 1, .header_bytes = 2};
    static constexpr Coding kCoding{.weights = 64, .group = 64, .bits = 2, .zero = 1, .has_mins = false};
    static constexpr auto codes(const auto& block, int i) {
        const int run = i / 4;
        const int first = i % 4 * 4;
        const int first_word = (3 * run + first / 5) / 4;
        uint32_t powers = 0;
        uint32_t order = 0;
        uint32_t elsewhere = 0;  // the digits that are not in the first's word
        for (int n = first; n < first + 4; ++n) {
            const int byte = 3 * run + n / 5;
            powers |= power_of_3(4 - (n == 15 ? run : n % 5)) << (n % 4 * 8);
            order |= static_cast<uint32_t>(byte % 4) << (n % 4 * 8);
            if (n == 15 || byte / 4 != first_word) elsewhere |= 0xFFU << (n % 4 * 8);
        }
        const auto bytes = block.pick_bytes(block.word(first_word), order);
        if (elsewhere == 0) return block.ternary_digits(bytes, powers);
        const auto others =
            first == 12 ? block.byte(0) << 24 : block.pick_bytes(block.word(first_word + 1), order) & elsewhere;
        return block.ternary_digits((bytes & ~elsewhere) | others, powers);
    }
};

/// 16 bytes of bit pairs.
struct IQ2_BN : RowFloat {
    static constexpr TensorType kType = TensorType::IQ2_BN;
    static constexpr Layout kLayout{.weights = 64, .head_halves = 0, .words = 4, .tail_halves = 0, .header_bytes = 4};
    static constexpr Coding kCoding{.weights = 64, .group = 64, .bits = 2, .zero = 1, .has_mins = false};
    static constexpr auto codes(const auto& block, int i) { return bit_pairs(block, 0, 4, i); }
};

}  // namespace quern::format
