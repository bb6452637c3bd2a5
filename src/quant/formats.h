// The storage formats. Each states its layout and how to unpack a block, and nothing else: decoding, repacking and
// the matrix kernels are written once over these.
//
// A block is `head_halves` 16-bit fields, `words` 32-bit words, then `tail_halves` 16-bit fields. A format reads it
// through a `Block`, which offers
//
//     word(i)         the i-th word
//     half(i)         the i-th 16-bit field, as an F16
//     bfloat(i)       the same, as a BF16
//     as_float(w), low_half(w), high_half(w)      a word's bits as one F32, or as two F16s
//
// A `Block` is either one row's block, whose words are integers, or the same block of several rows, whose words are
// vectors with a row in each lane. Only lane-wise operators appear below, so one text serves both.
#pragma once

#include <cstdint>

#include "quant/tensor_type.h"

namespace quern::format {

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
/// `codes(block, i)` gives the codes of weights 4i to 4i+3, one in each byte. `scales(block, i)` and `mins(block, i)`
/// likewise give four groups' values: signed bytes and unsigned bytes.
struct Coding {
    int weights;  ///< In a block.
    int group;    ///< Weights that share a scale. If that is the whole block, the scale is 1.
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

struct F32 {
    static constexpr TensorType kType = TensorType::F32;
    static constexpr Layout kLayout{.weights = 1, .head_halves = 0, .words = 1, .tail_halves = 0};
    static auto value(const auto& block) { return block.as_float(block.word(0)); }
};

struct F16 {
    static constexpr TensorType kType = TensorType::F16;
    static constexpr Layout kLayout{.weights = 1, .head_halves = 1, .words = 0, .tail_halves = 0};
    static auto value(const auto& block) { return block.half(0); }
};

struct BF16 {
    static constexpr TensorType kType = TensorType::BF16;
    static constexpr Layout kLayout = F16::kLayout;
    static auto value(const auto& block) { return block.bfloat(0); }
};

/// The step, then 16 bytes: weights 0-15 in the low nibbles, 16-31 in the high ones.
struct Q4_0 {
    static constexpr TensorType kType = TensorType::Q4_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 4, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 4, .zero = 8, .has_mins = false};
    static auto step(const auto& block) { return block.half(0); }
    static auto codes(const auto& block, int i) { return (block.word(i % 4) >> (i / 4 * 4)) & each_byte(0x0F); }
};

/// Q4_0 with a word before the nibbles, whose bit i is the top bit of weight i.
struct Q5_0 {
    static constexpr TensorType kType = TensorType::Q5_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 5, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static auto step(const auto& block) { return block.half(0); }
    static auto codes(const auto& block, int i) {
        // The product has copies of the four bits 7 apart, which puts one of them in each byte's bit 4.
        const auto top = (((block.word(0) >> (4 * i)) & 0x0FU) * 0x02040810U) & each_byte(0x10);
        return ((block.word(1 + i % 4) >> (i / 4 * 4)) & each_byte(0x0F)) | top;
    }
};

/// The step, then 32 signed bytes.
struct Q8_0 {
    static constexpr TensorType kType = TensorType::Q8_0;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 1, .words = 8, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 8, .zero = 128, .has_mins = false};
    static auto step(const auto& block) { return block.half(0); }
    static auto codes(const auto& block, int i) { return block.word(i) ^ each_byte(0x80); }
};

/// The start of a Q4_K or Q5_K block. Word 0 is the two steps. Words 1 and 2 hold the 6-bit scales and mins of groups
/// 0-3; their spare top bits, above the nibbles of word 3, make those of groups 4-7.
struct SixBitScales {
    static auto step(const auto& block) { return block.low_half(block.word(0)); }
    static auto min_step(const auto& block) { return block.high_half(block.word(0)); }
    static auto scales(const auto& block, int i) { return six_bits(block.word(1), block.word(3), i); }
    static auto mins(const auto& block, int i) { return six_bits(block.word(2), block.word(3) >> 4, i); }

    /// From 32 words at `first`: each run of 8 holds an even group in its low nibbles and the next in its high ones.
    static auto nibbles(const auto& block, int first, int i) {
        return (block.word(first + i / 16 * 8 + i % 8) >> (i / 8 % 2 * 4)) & each_byte(0x0F);
    }

private:
    template <class Word>
    static Word six_bits(Word own, Word shared, int i) {
        return i == 0 ? own & each_byte(0x3F) : (shared & each_byte(0x0F)) | ((own >> 2) & each_byte(0x30));
    }
};

struct Q4_K : SixBitScales {
    static constexpr TensorType kType = TensorType::Q4_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 36, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 4, .zero = 0, .has_mins = true};
    static auto codes(const auto& block, int i) { return nibbles(block, 4, i); }
};

/// Q4_K with 32 more bytes before the nibbles, in which bit g is the top bit of a code of group g.
struct Q5_K : SixBitScales {
    static constexpr TensorType kType = TensorType::Q5_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 44, .tail_halves = 0};
    static constexpr Coding kCoding{.weights = 256, .group = 32, .bits = 5, .zero = 0, .has_mins = true};
    static auto codes(const auto& block, int i) {
        const auto top = block.word(4 + i % 8);
        const int bit = i / 8;
        return nibbles(block, 12, i) | ((bit < 4 ? top << (4 - bit) : top >> (bit - 4)) & each_byte(0x10));
    }
};

/// 128 bytes of low nibbles, 64 bytes of top bit pairs, 16 scales, the step. Each half of the block takes half of the
/// nibbles (low ones for its first 64 weights) and half of the pairs (pair q for its q-th 32 weights).
struct Q6_K {
    static constexpr TensorType kType = TensorType::Q6_K;
    static constexpr Layout kLayout{.weights = 256, .head_halves = 0, .words = 52, .tail_halves = 1};
    static constexpr Coding kCoding{.weights = 256, .group = 16, .bits = 6, .zero = 32, .has_mins = false};
    static auto step(const auto& block) { return block.half(0); }
    static auto scales(const auto& block, int i) { return block.word(48 + i); }
    static auto codes(const auto& block, int i) {
        const int half = i / 32;
        const int pair = i / 8 % 4;
        const auto low = block.word(half * 16 + i % 16) >> (pair / 2 * 4);
        const auto top = block.word(32 + half * 8 + i % 8);
        return (low & each_byte(0x0F)) | ((pair < 3 ? top << (4 - 2 * pair) : top >> 2) & each_byte(0x30));
    }
};

/// Calls `visit` with a value of each format.
constexpr void for_each(auto&& visit) {
    [&]<class... Format>(Format... formats) { (visit(formats), ...); }(F32{}, F16{}, BF16{}, Q4_0{}, Q5_0{}, Q8_0{},
                                                                       Q4_K{}, Q5_K{}, Q6_K{});
}

/// Calls `visit` with a value of the format of `type`, if there is one.
constexpr void with(TensorType type, auto&& visit) {
    for_each([&]<class Format>(Format format) {
        if (Format::kType == type) visit(format);
    });
}

}  // namespace quern::format
