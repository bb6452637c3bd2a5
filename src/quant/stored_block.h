// The `Block` of formats/format.h whose words are plain integers.
#pragma once

#include <bit>
#include <cstring>

#include "base/half.h"
#include "quant/unpack.h"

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
    template <const format::ByteTable& kTable>
    static uint32_t lookup(uint32_t indices) {
        uint32_t found = 0;
        for (int shift = 0; shift < 32; shift += 8) {
            if (format::bits(indices, shift + 7, 1) == 0)
                found |= uint32_t{kTable[format::bits(indices, shift, 4)]} << shift;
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

template <class Format>
uint32_t codes_of(StoredBlock<Format::kLayout> block, int word) {
    return codes_of<Format>(block, word, codebook_of<Format>().data());
}

}  // namespace quern
