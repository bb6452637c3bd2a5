#include "quant/encode.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "quant/formats.h"
#include "quant/grid_search.h"

namespace quern {

namespace format {

namespace {

/// Fills in a block. Each `pack` below mirrors its format's unpacking in formats.h, a word of four codes at a time.
template <Layout kLayout>
struct BlockWriter {
    std::byte* bytes;

    void word(int i, uint32_t value) const { std::memcpy(bytes + 2 * kLayout.head_halves + 4 * i, &value, 4); }
    void half(int i, uint16_t value) const { std::memcpy(bytes + kLayout.half_offset(i), &value, 2); }
};

/// Bytes 4i to 4i+3.
uint32_t word_of(const auto& bytes, int i) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[4 * i], 4);
    return word;
}

/// The low nibbles of two words of codes, in one.
uint32_t nibble_pairs(const auto& codes, int low, int high) {
    return (word_of(codes, low) & each_byte(0x0F)) | (word_of(codes, high) & each_byte(0x0F)) << 4;
}

/// The bits above the nibble, `bits` of them, of as many words as fit in one: `first` and every eighth after it.
uint32_t top_bits(const auto& codes, int first, int bits) {
    uint32_t word = 0;
    for (int i = 0; i < 8 / bits; ++i) word |= ((word_of(codes, first + 8 * i) >> 4) & each_byte(0x0F)) << (bits * i);
    return word;
}

void pack(F32, float value, auto block) { block.word(0, std::bit_cast<uint32_t>(value)); }

void pack(F16, float value, auto block) {
    block.half(0, float_to_half(std::clamp(value, -kLargestHalf, kLargestHalf)));
}

void pack(BF16, float value, auto block) {
    constexpr float kLargest = 0x1.FEp127F;
    const auto bits = std::bit_cast<uint32_t>(std::clamp(value, -kLargest, kLargest));
    block.half(0, (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);  // to nearest, ties to even
}

void pack(Q4_0, const Fields<Q4_0::kCoding>& fields, auto block) {
    block.half(0, fields.step);
    for (int i = 0; i < 4; ++i) block.word(i, nibble_pairs(fields.codes, i, i + 4));
}

void pack(Q8_0, const Fields<Q8_0::kCoding>& fields, auto block) {
    block.half(0, fields.step);
    for (int i = 0; i < 8; ++i) block.word(i, word_of(fields.codes, i) ^ each_byte(0x80));
}

/// What Q4_K and Q5_K share. The nibbles start at word `first`.
void pack_six_bit_scales(const auto& fields, int first, auto block) {
    const auto own = [](const auto& bytes) { return word_of(bytes, 0) | (word_of(bytes, 1) & each_byte(0x30)) << 2; };
    const auto shared = [](const auto& bytes) { return word_of(bytes, 1) & each_byte(0x0F); };
    block.word(0, fields.step | uint32_t{fields.min_step} << 16);
    block.word(1, own(fields.scales));
    block.word(2, own(fields.mins));
    block.word(3, shared(fields.scales) | shared(fields.mins) << 4);
    for (int i = 0; i < 32; ++i) {
        const int even = i / 8 * 16 + i % 8;
        block.word(first + i, nibble_pairs(fields.codes, even, even + 8));
    }
}

void pack(Q4_K, const Fields<Q4_K::kCoding>& fields, auto block) { pack_six_bit_scales(fields, 4, block); }

void pack(Q5_K, const Fields<Q5_K::kCoding>& fields, auto block) {
    pack_six_bit_scales(fields, 12, block);
    for (int i = 0; i < 8; ++i) block.word(4 + i, top_bits(fields.codes, i, 1));
}

void pack(Q6_K, const Fields<Q6_K::kCoding>& fields, auto block) {
    for (int half = 0; half < 2; ++half) {
        const int first = half * 32;
        for (int i = 0; i < 16; ++i) block.word(half * 16 + i, nibble_pairs(fields.codes, first + i, first + 16 + i));
        for (int i = 0; i < 8; ++i) block.word(32 + half * 8 + i, top_bits(fields.codes, first + i, 2));
    }
    for (int i = 0; i < 4; ++i) block.word(48 + i, word_of(fields.scales, i));
    block.half(0, fields.step);
}

/// A format can be encoded once it has a `pack`.
template <class Format>
concept Encodable = requires(BlockWriter<Format::kLayout> block) {
    pack(Format{}, {}, block);
};

/// The first `count` blocks of `values`.
template <Encodable Format>
void encode_blocks(const std::array<float, kSearchValues>& values, size_t count, std::byte* bytes) {
    const auto pack_each = [&](const auto& blocks) {
        for (size_t i = 0; i < count; ++i) {
            pack(Format{}, blocks[i], BlockWriter<Format::kLayout>{bytes + i * Format::kLayout.bytes()});
        }
    };
    if constexpr (Quantized<Format>) {
        pack_each(search<Format::kCoding>(values.data()));
    } else {
        pack_each(values);
    }
}

void require_finite(const std::array<float, kSearchValues>& values) {
    int faults = 0;  // counted, since a loop with an early exit is not vectorised
    for (const float value : values) faults += std::isfinite(value) ? 0 : 1;
    if (faults > 0) fail("a weight is NaN or infinite; the model is damaged, so fetch it again");
}

template <Encodable Format>
void encode_values(std::span<const float> values, std::byte* bytes) {
    constexpr Layout kLayout = Format::kLayout;
    QUERN_ASSERT(values.size() % kLayout.weights == 0);
    std::array<float, kSearchValues> part{};  // what a short last part leaves of the one before is searched, not stored
    for (size_t first = 0; first < values.size(); first += part.size()) {
        const size_t count = std::min(part.size(), values.size() - first);
        std::copy_n(&values[first], count, part.begin());
        require_finite(part);
        encode_blocks<Format>(part, count / kLayout.weights, bytes + first / kLayout.weights * kLayout.bytes());
    }
}

}  // namespace

}  // namespace format

bool can_encode(TensorType type) {
    bool found = false;
    format::with(type, [&]<class Format>(Format) { found = format::Encodable<Format>; });
    return found;
}

std::string encodable_type_names() {
    std::string names;
    format::for_each([&]<class Format>(Format) {
        if (format::Encodable<Format>) names += (names.empty() ? "" : ", ") + type_name(Format::kType);
    });
    return names;
}

void encode(TensorType type, std::span<const float> values, std::byte* blocks) {
    QUERN_ASSERT(can_encode(type));
    format::with(type, [&]<class Format>(Format) {
        if constexpr (format::Encodable<Format>) format::encode_values<Format>(values, blocks);
    });
}

}  // namespace quern
