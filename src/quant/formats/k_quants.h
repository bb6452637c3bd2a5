// The K-quants: blocks of 256 evenly spaced weights, whose groups have small integer scales.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// 16 bytes with a group's scale in the low nibble and its min in the high one, 64 bytes of bit pairs, the two steps.
struct Q2_K {
    static constexpr TensorType kType = TensorType::Q2_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 20, .tail_halves = 2};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 2, .zero = 0, .has_mins = true};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto min_step(const auto& block) { return block.half(1); }
    static constexpr auto scales(const auto& block, int i) { return byte_bits(block.word(i), 0, 4); }
    static constexpr auto mins(const auto& block, int i) { return byte_bits(block.word(i), 4, 4); }
    static constexpr auto codes(const auto& block, int i) { return bit_pairs(block, 4, 8, i); }
};

/// 32 bytes of top bits, 64 bytes of bit pairs, 12 bytes of scales, the step. A scale plus 32 is six bits: a nibble of
/// the first 8 bytes, under a pair from the last 4.
struct Q3_K {
    static constexpr TensorType kType = TensorType::Q3_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 27, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 3, .zero = 4, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto scales(const auto& block, int i) {
        // Adding 128 and flipping the top bit changes nothing, but keeps a byte from borrowing from the next.
        return ((nibbles(block, 24, 2, i) | bit_pairs(block, 26, 1, i, 4)) + each_byte(128 - 32)) ^ each_byte(0x80);
    }
    static constexpr auto codes(const auto& block, int i) {
        return bit_pairs(block, 8, 8, i) | single_bits(block, 0, i, 2);
    }
};

/// The start of a Q4_K or Q5_K block. Word 0 is the two steps. Words 1 and 2 hold the 6-bit scales and mins of groups
/// 0-3; their spare top bits, above the nibbles of word 3, make those of groups 4-7.
struct SixBitScales {
    static constexpr auto step(const auto& block) { return block.low_half(block.word(0)); }
    static constexpr auto min_step(const auto& block) { return block.high_half(block.word(0)); }
    static constexpr auto scales(const auto& block, int i) { return six_bits(block.word(1), block.word(3), i); }
    static constexpr auto mins(const auto& block, int i) { return six_bits(block.word(2), block.word(3) >> 4, i); }

private:
    template <class Word>
    static constexpr Word six_bits(Word own, Word shared, int i) {
        return i == 0 ? own & each_byte(0x3F) : (shared & each_byte(0x0F)) | ((own >> 2) & each_byte(0x30));
    }
};

/// The steps and scales, then nibbles: each 32 bytes hold an even group in the low ones and the next in the high ones.
struct Q4_K : SixBitScales {
    static constexpr TensorType kType = TensorType::Q4_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 36, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 4, .zero = 0, .has_mins = true};
    static constexpr auto codes(const auto& block, int i) { return nibbles(block, 4, 8, i); }
};

/// Q4_K with 32 more bytes before the nibbles, in which bit g is the top bit of a code of group g.
struct Q5_K : SixBitScales {
    static constexpr TensorType kType = TensorType::Q5_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 44, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 0, .has_mins = true};
    static constexpr auto codes(const auto& block, int i) {
        return nibbles(block, 12, 8, i) | single_bits(block, 4, i, 4);
    }
};

/// 128 bytes of low nibbles, 64 bytes of top bit pairs, 16 scales, the step. Each half of the block takes half of the
/// nibbles (low ones for its first 64 weights) and half of the pairs (pair q for its q-th 32 weights).
struct Q6_K {
    static constexpr TensorType kType = TensorType::Q6_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 52, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 6, .zero = 32, .has_mins = false};
    static constexpr auto step(const auto& block) { return block.half(0); }
    static constexpr auto scales(const auto& block, int i) { return block.word(48 + i); }
    static constexpr auto codes(const auto& block, int i) {
        return nibbles(block, 0, 16, i) | bit_pairs(block, 32, 8, i, 4);
    }
};

}  // namespace quern::format
