// What a storage format is. Each states its layout and how to unpack a block, and nothing else: decoding, repacking and
// the matrix kernels are written once over these.
//
// A format reads a block through a `Block`, which offers
//
//     word(i)         the i-th word
//     half(i)         the i-th 16-bit field, as an F16
//     bfloat(i)       the same, as a BF16
//     half_bits(i)    the same, as a word
//     as_float(w), low_half(w), high_half(w)      a word's bits as one F32, or as two F16s
//     lookup(table, w)      each byte of w, which is under 16, replaced with that entry of a `ByteTable`
//
// A `Block` is either one row's block, whose words are integers, or the same block of several rows, whose words are
// vectors with a row in each lane. Formats use only lane-wise operators, so one text serves both.
#pragma once

#include <array>
#include <cstdint>

#include "quant/tensor_type.h"

namespace quern::format {

/// A block is `head_halves` 16-bit fields, `words` 32-bit words, then `tail_halves` 16-bit fields.
struct Layout {
    int weights;
    int head_halves;
    int words;
    int tail_halves;

    constexpr int halves() const { return head_halves + tail_halves; }
    constexpr int bytes() const { return 2 * halves() + 4 * words; }
    constexpr int half_offset(int i) const { return 2 * i + (i < head_halves ? 0 : 4 * words); }
};

/// A quantized weight is  step * scale[g] * (code - zero) - min_step * min[g],  where g is its group in the block.
///
///     step(block), min_step(block)      floats
///     codes(block, i)                   the codes of weights 4i to 4i+3, one in each byte
///     scales(block, i), mins(block, i)  likewise four groups' values: signed bytes and unsigned bytes
///     scale(block, g)                   instead of `scales`: one group's, in the low byte
///
/// A format whose levels are not evenly spaced looks its codes up in a table, and has the coding of what it finds.
struct Coding {
    int weights;  ///< In a block.
    int group;    ///< Weights that share a scale. If that is the whole block, the scale and the min are 1.
    int bits;     ///< In a code, which is unsigned.
    int zero;
    bool has_mins;

    constexpr int groups() const { return weights / group; }
    constexpr bool has_scales() const { return group != weights; }
};

template <class Format>
concept Quantized = requires {
    Format::kCoding;
};

/// `byte` in each of a word's four bytes.
constexpr uint32_t each_byte(uint32_t byte) { return byte * 0x01010101U; }

/// `count` bits of a word, from bit `from`, moved to bit `to`.
template <class Word>
Word bits(Word word, int from, int count, int to = 0) {
    return (from < to ? word << (to - from) : word >> (from - to)) & (((1U << count) - 1) << to);
}

/// The same within each byte.
template <class Word>
Word byte_bits(Word word, int from, int count, int to = 0) {
    return (from < to ? word << (to - from) : word >> (from - to)) & each_byte(((1U << count) - 1) << to);
}

/// Four bits of a word, from bit `from`, each moved to bit `to` of its own byte.
template <class Word>
Word spread_bits(Word word, int from, int to) {
    // The product has copies of the four bits 7 apart.
    return (bits(word, from, 4) * (0x00204081U << to)) & each_byte(1U << to);
}

/// Nibbles from word `first` on, in runs of `run` words: a run's low nibbles come first, and then its high ones.
auto nibbles(const auto& block, int first, int run, int i) {
    return byte_bits(block.word(first + i / (2 * run) * run + i % run), i / run % 2 * 4, 4);
}

/// The same for pairs of bits, from the lowest pair of a run to the highest.
auto bit_pairs(const auto& block, int first, int run, int i, int to = 0) {
    return byte_bits(block.word(first + i / (4 * run) * run + i % run), i / run % 4 * 2, 2, to);
}

/// The same for single bits, in one run of 8 words.
auto single_bits(const auto& block, int first, int i, int to) {
    return byte_bits(block.word(first + i % 8), i / 8, 1, to);
}

using ByteTable = std::array<uint8_t, 16>;

/// The codes of up to 16 levels, from `first` on.
template <size_t kCount>
constexpr ByteTable codes_of(const std::array<int8_t, kCount>& levels, int zero, size_t first = 0) {
    ByteTable codes{};
    for (size_t i = 0; i < codes.size() && first + i < kCount; ++i) codes[i] = levels[first + i] + zero;
    return codes;
}

}  // namespace quern::format
