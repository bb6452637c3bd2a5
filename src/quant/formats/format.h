// What a storage format is. Each states its layout and how to unpack a block, and nothing else: decoding, repacking and
// the matrix kernels are written once over these.
//
// A format reads a block through a `Block`, which offers
//
//     word(i)              the i-th word
//     half(i)              the i-th 16-bit field, as an F16
//     bfloat(i)            the same, as a BF16
//     half_bits(i)         the same, as a word
//     byte(i)              the i-th odd byte, as a word
//     header()             the `Block` of its row's header
//     as_float(w)          a word's bits as an F32
//     low_half(w), high_half(w)    or as two F16s
//     lookup<table>(w)     for each byte, the entry of a `ByteTable` at its low nibble, or 0 if its top bit is set
//
// and the members of `ByteOps`.
//
// A `Block` is either one row's block, whose words are integers, or the same block of several rows, whose words are
// vectors with a row in each lane. Formats use only lane-wise operators, so one text serves both.
//
// A GPU runs that text too. So every function is constexpr, which lets nvcc compile it for the device, and none reads a
// table but through its `Block`.
#pragma once

#include <array>
#include <cstdint>

#include "quant/tensor_type.h"

namespace quern::format {

/// A block is `head_bytes` bytes, `head_halves` 16-bit fields, `words` 32-bit words, `tail_halves` 16-bit fields, then
/// `tail_bytes` bytes. A row is `header_bytes` bytes, then whole blocks.
struct Layout {
    int weights;
    int head_halves;
    int words;
    int tail_halves;
    int head_bytes = 0;
    int tail_bytes = 0;
    int header_bytes = 0;

    constexpr int halves() const { return head_halves + tail_halves; }
    constexpr int odd_bytes() const { return head_bytes + tail_bytes; }
    constexpr int bytes() const { return odd_bytes() + 2 * halves() + 4 * words; }
    constexpr int word_offset(int i) const { return head_bytes + 2 * head_halves + 4 * i; }
    constexpr int half_offset(int i) const { return head_bytes + 2 * i + (i < head_halves ? 0 : 4 * words); }
    constexpr int byte_offset(int i) const { return i + (i < head_bytes ? 0 : 2 * halves() + 4 * words); }

    /// The header as a block of no weights: one 16-bit field, or words.
    constexpr Layout header() const {
        return {.weights = 0, .head_halves = header_bytes % 4 / 2, .words = header_bytes / 4, .tail_halves = 0};
    }
};

/// A quantized weight is  step * scale[g] * (code - zero) - min_step * min[g],  where g is its group in the block.
///
///     step(block), min_step(block)      floats
///     codes(block, i)                   the codes of weights 4i to 4i+3, one in each byte
///     scales(block, i), mins(block, i)  likewise four groups' values: signed bytes and unsigned bytes
///     scale(block, g)                   instead of `scales`: one group's, in the low byte
///
/// A format whose levels are not evenly spaced looks its codes up in a table, and has the coding of what it finds.
/// One with a `kCodebook` comes in runs of 8 words. It has `index(block, run, e)` for each `kEntryWords` of them, and
/// `codes(block, run, i, entry)` is given the entry at that index. One that sets `kCostly` takes so long to unpack that
/// a kernel of its own for one token would only add to the build.
///
/// Some of ik_llama.cpp's types decode to other weights than they multiply by, and quern follows it in both. For those,
/// `decoded(block, i, level)` is what decoding puts for weight i in place of `level`, which is code - zero; and `kGain`
/// is a factor that only products apply.
struct Coding {
    int weights;  ///< In a block.
    int group;    ///< Weights that share a scale. If that is the whole block, the scale and the min are 1.
    int bits;     ///< In a code, which is unsigned.
    int zero;
    bool has_mins;
    bool group_steps = false;  ///< Each group has a step of its own, `step(block, g)`, and no scale.

    constexpr int groups() const { return weights / group; }
    constexpr bool has_scales() const { return group != weights && !group_steps; }
};

template <class Format>
concept Quantized = requires {
    Format::kCoding;
};

template <class Format>
concept Indexed = requires {
    Format::kCodebook;
};

constexpr int kRunWords = 8;

template <class Format>
concept Costly = Indexed<Format> || Format::kCostly;

/// `byte` in each of a word's four bytes.
constexpr uint32_t each_byte(uint32_t byte) { return byte * 0x01010101U; }

/// `count` bits of a word, from bit `from`, moved to bit `to`.
template <class Word>
constexpr Word bits(Word word, int from, int count, int to = 0) {
    return (from < to ? word << (to - from) : word >> (from - to)) & (((1U << count) - 1) << to);
}

/// The same within each byte.
template <class Word>
constexpr Word byte_bits(Word word, int from, int count, int to = 0) {
    return (from < to ? word << (to - from) : word >> (from - to)) & each_byte(((1U << count) - 1) << to);
}

/// Four bits of a word, from bit `from`, each moved to bit `to` of its own byte.
template <class Word>
constexpr Word spread_bits(Word word, int from, int to) {
    // The product has copies of the four bits 7 apart.
    return (bits(word, from, 4) * (0x00204081U << to)) & each_byte(1U << to);
}

/// The same for four fields that are 2 or 4 bits wide, each moved to the bottom of its byte.
template <class Word>
constexpr Word spread_fields(Word word, int from, int width) {
    const Word halves = bits(word, from, 2 * width) | bits(word, from + 2 * width, 2 * width, 16);
    return (halves | halves << (8 - width)) & each_byte((1U << width) - 1);
}

/// What some processors do in far fewer instructions than these take.
struct ByteOps {
    /// Each byte of `order`, replaced with that one of the word's bytes.
    static constexpr auto pick_bytes(auto word, uint32_t order) {
        const auto copies = [&](uint32_t n) {
            uint32_t places = 0;
            for (int to = 0; to < 32; to += 8) places |= (bits(order, to, 8) == n ? 1U : 0U) << to;
            return bits(word, static_cast<int>(8 * n), 8) * places;
        };
        return copies(0) | copies(1) | copies(2) | copies(3);
    }

    /// The sum of each word's bytes, which are below 64, in a byte of its own.
    static constexpr auto byte_sums(auto a, auto b, auto c, auto d) {
        const auto sum = [](auto word, int n) { return bits(word * each_byte(1), 24, 8, 8 * n); };
        return sum(a, 0) | sum(b, 1) | sum(c, 2) | sum(d, 3);
    }

    /// A byte can hold five ternary digits as a fraction of 256, and multiplying it by 3^n brings digit n to the top.
    /// This is each byte's digit for the same byte of `powers`.
    static constexpr auto ternary_digits(auto bytes, uint32_t powers) {
        const auto digit = [&](int n) {
            return bits(bits((bytes >> 8 * n) * bits(powers, 8 * n, 8), 0, 8) * 3, 8, 2, 8 * n);
        };
        return digit(0) | digit(1) | digit(2) | digit(3);
    }
};

/// Field `n` of those that lie end to end from word `first` on, moved to bit `to`. Their width divides 32.
constexpr auto field(const auto& block, int first, int width, int n, int to = 0) {
    return bits(block.word(first + n * width / 32), n * width % 32, width, to);
}

/// The same for nibbles, where `bytes` bytes hold the first half of them in their low nibbles.
constexpr auto split_nibble(const auto& block, int first, int bytes, int n, int to = 0) {
    return bits(block.word(first + n % bytes / 4), n % 4 * 8 + n / bytes * 4, 4, to);
}

/// Word i of the codes that are nibbles from word `first` on. They lie in runs of `run` words: a run's low nibbles come
/// first, and then its high ones.
constexpr auto nibbles(const auto& block, int first, int run, int i) {
    return byte_bits(block.word(first + i / (2 * run) * run + i % run), i / run % 2 * 4, 4);
}

/// The same for pairs of bits, from the lowest pair of a run to the highest.
constexpr auto bit_pairs(const auto& block, int first, int run, int i, int to = 0) {
    return byte_bits(block.word(first + i / (4 * run) * run + i % run), i / run % 4 * 2, 2, to);
}

/// The same for single bits, in one run of 8 words.
constexpr auto single_bits(const auto& block, int first, int i, int to) {
    return byte_bits(block.word(first + i % 8), i / 8, 1, to);
}

/// For formats whose step is in the row's header.
struct RowHalf {
    static constexpr auto step(const auto& block) { return block.header().half(0); }
};

struct RowFloat {
    static constexpr auto step(const auto& block) { return block.as_float(block.header().word(0)); }
};

using ByteTable = std::array<uint8_t, 16>;

/// The codes of up to 16 levels, from `first` on.
template <size_t kCount>
constexpr ByteTable codes_of(const std::array<int8_t, kCount>& levels, int zero, size_t first = 0) {
    ByteTable codes{};
    for (size_t i = 0; i < codes.size() && first + i < kCount; ++i) codes[i] = levels[first + i] + zero;
    return codes;
}

template <const auto& kLevels, int kZero, size_t kFirst>
inline constexpr ByteTable kCodes = codes_of(kLevels, kZero, kFirst);

/// The bits in which those codes differ from the next 16.
template <const auto& kLevels, int kZero, size_t kFirst>
inline constexpr ByteTable kCodeChanges = [] {
    ByteTable changes = codes_of(kLevels, kZero, kFirst);
    for (size_t i = 0; i < changes.size(); ++i) changes[i] ^= codes_of(kLevels, kZero, kFirst + 16)[i];
    return changes;
}();

/// Each byte of `indices`, replaced with the code of that one of up to 64 levels.
template <const auto& kLevels, int kZero, size_t kFirst = 0, class Word>
constexpr Word level_codes(const auto& block, Word indices) {
    if constexpr (kFirst + 16 >= kLevels.size()) {
        return block.template lookup<kCodes<kLevels, kZero, kFirst>>(indices);
    } else {
        // Every index is taken to be among the next 16, and those that are lower are then put right.
        return level_codes<kLevels, kZero, kFirst + 16>(block, indices) ^
               block.template lookup<kCodeChanges<kLevels, kZero, kFirst>>(indices + each_byte(128 - 16 - kFirst));
    }
}

/// The same for 32 levels, in one operation less, from the indices' low nibbles and their fifth bits at bit 7.
template <const auto& kLevels, int kZero, class Word>
constexpr Word level_codes(const auto& block, Word low, Word fifths) {
    static_assert(kLevels.size() == 32);
    return level_codes<kLevels, kZero, 16>(block, low) ^
           block.template lookup<kCodeChanges<kLevels, kZero, 0>>(low | fifths);
}

}  // namespace quern::format
