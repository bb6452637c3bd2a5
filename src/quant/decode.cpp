#include "quant/decode.h"

#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "quant/formats.h"

namespace quern {

namespace {

/// One row's block as it lies in a file, at any alignment.
template <format::Layout kLayout>
struct StoredBlock : format::ByteOps {
    const std::byte* bytes;
    const std::byte* row = nullptr;

    uint32_t word(int i) const { return read<uint32_t>(kLayout.word_offset(i)); }
    float half(int i) const { return half_to_float(read<uint16_t>(kLayout.half_offset(i))); }
    float bfloat(int i) const { return bfloat_to_float(read<uint16_t>(kLayout.half_offset(i))); }
    uint32_t half_bits(int i) const { return read<uint16_t>(kLayout.half_offset(i)); }
    uint32_t byte(int i) const { return read<uint8_t>(kLayout.byte_offset(i)); }
    auto header() const { return StoredBlock<kLayout.header()>{{}, row}; }
    static float as_float(uint32_t word) { return std::bit_cast<float>(word); }
    static float low_half(uint32_t word) { return half_to_float(static_cast<uint16_t>(word)); }
    static float high_half(uint32_t word) { return low_half(word >> 16); }
    static uint32_t lookup(const format::ByteTable& table, uint32_t indices) {
        uint32_t found = 0;
        for (int shift = 0; shift < 32; shift += 8) {
            if (format::bits(indices, shift + 7, 1) == 0)
                found |= uint32_t{table[format::bits(indices, shift, 4)]} << shift;
        }
        return found;
    }

    template <class T>
    T read(int offset) const {
        T value;
        std::memcpy(&value, bytes + offset, sizeof(T));
        return value;
    }
};

uint8_t byte_of(uint32_t word, int index) { return static_cast<uint8_t>(word >> (index % 4 * 8)); }

template <class Format>
uint32_t codes_of(StoredBlock<Format::kLayout> block, int word) {
    if constexpr (format::Indexed<Format>) {
        const int run = word / format::kRunWords;
        const int i = word % format::kRunWords;
        return Format::codes(block, run, i, Format::kCodebook[Format::index(block, run, i / Format::kEntryWords)]);
    } else {
        return Format::codes(block, word);
    }
}

/// The group's step times its scale.
template <class Format>
float scale_of(StoredBlock<Format::kLayout> block, int group) {
    if constexpr (Format::kCoding.group_steps) {
        return Format::step(block, group);
    } else if constexpr (requires { Format::scale(block, group); }) {
        return Format::step(block) * static_cast<int8_t>(Format::scale(block, group));
    } else if constexpr (Format::kCoding.has_scales()) {
        return Format::step(block) * static_cast<int8_t>(byte_of(Format::scales(block, group / 4), group));
    } else {
        return Format::step(block);
    }
}

template <format::Quantized Format>
void decode_group(StoredBlock<Format::kLayout> block, int group, float* values) {
    constexpr format::Coding kCoding = Format::kCoding;
    const float scale = scale_of<Format>(block, group);
    float min = 0;
    if constexpr (kCoding.has_mins) {
        min = Format::min_step(block);
        if constexpr (kCoding.has_scales()) min *= byte_of(Format::mins(block, group / 4), group);
    }
    for (int word = group * kCoding.group / 4; word < (group + 1) * kCoding.group / 4; ++word) {
        const uint32_t codes = codes_of<Format>(block, word);
        for (int i = 0; i < 4; ++i) {
            auto level = static_cast<float>(byte_of(codes, i) - kCoding.zero);
            if constexpr (requires { Format::decoded(block, i, level); })
                level = Format::decoded(block, 4 * word + i, level);
            values[4 * word + i] = scale * level - min;
        }
    }
}

template <class Format>
void decode_block(StoredBlock<Format::kLayout> block, float* values) {
    if constexpr (format::Quantized<Format>) {
        for (int group = 0; group < Format::kCoding.groups(); ++group) decode_group<Format>(block, group, values);
    } else if constexpr (Format::kLayout.weights > 1) {
        for (int i = 0; i < Format::kLayout.weights; ++i) values[i] = Format::value(block, i);
    } else {
        *values = Format::value(block);
    }
}

}  // namespace

void decode(TensorType type, const std::byte* bytes, std::span<float> values) {
    QUERN_ASSERT(block_size(type).has_value());
    format::with(type, [&]<class Format>(Format) {
        constexpr format::Layout kLayout = Format::kLayout;
        QUERN_ASSERT(values.size() % kLayout.weights == 0);
        for (size_t block = 0; block < values.size() / kLayout.weights; ++block) {
            decode_block<Format>({{}, bytes + kLayout.header_bytes + block * kLayout.bytes(), bytes},
                                 &values[block * kLayout.weights]);
        }
    });
}

}  // namespace quern
