// Lays out a block's fields. Each `pack` mirrors its format's unpacking, and a format can be encoded once it has one.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/half.h"
#include "quant/formats.h"
#include "quant/search/search.h"

namespace quern::format {

/// Bytes 4i to 4i+3.
inline uint32_t word_of(std::span<const uint8_t> bytes, size_t i) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[4 * i], 4);
    return word;
}

/// A block being filled in.
template <class Format>
struct NewBlock {
    static constexpr Layout kLayout = Format::kLayout;

    std::array<uint16_t, kLayout.halves()> halves{};
    std::array<uint32_t, kLayout.words> words{};

    /// Puts `kBits` bits of each byte, from bit `from` up, into the words from `first` on. Those are filled in runs of
    /// `kRun`: first the lowest bits of each byte of a run, then the next ones, and so on.
    template <int kBits, int kRun>
    void spread(int first, std::span<const uint8_t> bytes, int from = 0) {
        constexpr size_t kLayers = 8 / kBits;
        for (size_t i = 0; i < bytes.size() / 4; ++i) {
            const uint32_t field = (word_of(bytes, i) >> from) & each_byte((1U << kBits) - 1);
            words[first + i / (kRun * kLayers) * kRun + i % kRun] |= field << (i / kRun % kLayers * kBits);
        }
    }

    void store(std::byte* to) const {
        for (int i = 0; i < kLayout.halves(); ++i) std::memcpy(to + kLayout.half_offset(i), &halves[i], 2);
        std::ranges::copy(std::as_bytes(std::span(words)), to + 2 * kLayout.head_halves);
    }
};

inline void pack(float value, NewBlock<F32>& block) { block.words[0] = std::bit_cast<uint32_t>(value); }

inline void pack(float value, NewBlock<F16>& block) {
    block.halves[0] = float_to_half(std::clamp(value, -kLargestHalf, kLargestHalf));
}

inline void pack(float value, NewBlock<BF16>& block) {
    constexpr float kLargest = 0x1.FEp127F;
    const auto bits = std::bit_cast<uint32_t>(std::clamp(value, -kLargest, kLargest));
    block.halves[0] = (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;  // to nearest, ties to even
}

/// One of the blocks of 32 that a search covers.
struct ShortFields {
    ShortFields(const Fields& fields, size_t block)
        : step(fields.steps[block]),
          offset(fields.min_steps[block] ^ 0x8000U),
          codes(std::span(fields.codes).subspan(32 * block, 32)) {}

    /// Bit i is bit 4 of code i.
    uint32_t fifth_bits() const {
        uint32_t word = 0;
        for (int i = 0; i < 32; ++i) word |= (uint32_t{codes[i]} >> 4) << i;
        return word;
    }

    uint16_t step;
    uint16_t offset;  ///< The min, negated.
    std::span<const uint8_t> codes;
};

inline void pack(const ShortFields& fields, NewBlock<Q4_0>& block) {
    block.halves = {fields.step};
    block.spread<4, 4>(0, fields.codes);
}

inline void pack(const ShortFields& fields, NewBlock<IQ4_NL>& block) {
    block.halves = {fields.step};
    block.spread<4, 4>(0, fields.codes);
}

inline void pack(const ShortFields& fields, NewBlock<Q4_1>& block) {
    block.halves = {fields.step, fields.offset};
    block.spread<4, 4>(0, fields.codes);
}

inline void pack(const ShortFields& fields, NewBlock<Q5_0>& block) {
    block.halves = {fields.step};
    block.words[0] = fields.fifth_bits();
    block.spread<4, 4>(1, fields.codes);
}

inline void pack(const ShortFields& fields, NewBlock<Q5_1>& block) {
    block.halves = {fields.step, fields.offset};
    block.words[0] = fields.fifth_bits();
    block.spread<4, 4>(1, fields.codes);
}

inline void pack(const ShortFields& fields, NewBlock<Q8_0>& block) {
    block.halves = {fields.step};
    block.spread<8, 8>(0, fields.codes);
    for (uint32_t& word : block.words) word ^= each_byte(0x80);
}

inline std::array<uint8_t, 16> plus_32(std::array<uint8_t, 16> scales) {
    for (uint8_t& scale : scales) scale += 32;
    return scales;
}

inline void pack(const Fields& fields, NewBlock<Q2_K>& block) {
    block.halves = {fields.steps[0], fields.min_steps[0]};
    for (int i = 0; i < 4; ++i) block.words[i] = word_of(fields.scales, i) | word_of(fields.mins, i) << 4;
    block.spread<2, 8>(4, fields.codes);
}

inline void pack(const Fields& fields, NewBlock<Q3_K>& block) {
    block.halves = {fields.steps[0]};
    block.spread<1, 8>(0, fields.codes, 2);
    block.spread<2, 8>(8, fields.codes);
    block.spread<4, 2>(24, plus_32(fields.scales));
    block.spread<2, 1>(26, plus_32(fields.scales), 4);
}

/// The start of a Q4_K or Q5_K block.
void pack_six_bit_scales(const Fields& fields, auto& block) {
    const auto own = [](const auto& bytes) { return word_of(bytes, 0) | (word_of(bytes, 1) & each_byte(0x30)) << 2; };
    const auto shared = [](const auto& bytes) { return word_of(bytes, 1) & each_byte(0x0F); };
    block.words = {fields.steps[0] | uint32_t{fields.min_steps[0]} << 16, own(fields.scales), own(fields.mins),
                   shared(fields.scales) | shared(fields.mins) << 4};
}

inline void pack(const Fields& fields, NewBlock<Q4_K>& block) {
    pack_six_bit_scales(fields, block);
    block.spread<4, 8>(4, fields.codes);
}

inline void pack(const Fields& fields, NewBlock<Q5_K>& block) {
    pack_six_bit_scales(fields, block);
    block.spread<1, 8>(4, fields.codes, 4);
    block.spread<4, 8>(12, fields.codes);
}

inline void pack(const Fields& fields, NewBlock<Q6_K>& block) {
    block.halves = {fields.steps[0]};
    block.spread<4, 16>(0, fields.codes);
    block.spread<2, 8>(32, fields.codes, 4);
    block.spread<8, 4>(48, fields.scales);
}

inline void pack(const Fields& fields, NewBlock<IQ4_XS>& block) {
    block.halves = {fields.steps[0], 0};
    const std::array<uint8_t, 16> scales = plus_32(fields.scales);
    for (int group = 0; group < 8; ++group) {
        block.halves[1] |= (scales[group] >> 4) << (2 * group);
        block.words[0] |= (scales[group] & 0x0FU) << (4 * group);
    }
    block.spread<4, 4>(1, fields.codes);
}

inline void pack(const Fields& fields, NewBlock<TQ2_0>& block) {
    block.halves = {fields.steps[0]};
    block.spread<2, 8>(0, fields.codes);
}

}  // namespace quern::format
