// The `Block` of formats/format.h whose words are plain integers.
#pragma once

#include <bit>
#include <cstring>

#include "base/half.h"
#include "quant/formats/format.h"

namespace quern {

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

inline uint8_t byte_of(uint32_t word, int index) { return static_cast<uint8_t>(word >> (index % 4 * 8)); }

template <class Format>
uint32_t codes_of(StoredBlock<Format::kLayout> block, int word) {
    if constexpr (format::Indexed<Format>) {
        const int run = word / format::kRunWords;
        const int i = word % format::kRunWords;
        return Format::codes(block, run, i,
                             Format::kCodebook.entries[Format::index(block, run, i / Format::kEntryWords)]);
    } else {
        return Format::codes(block, word);
    }
}

}  // namespace quern
