#include "quant/decode.h"

#include "base/error.h"
#include "quant/formats.h"
#include "quant/stored_block.h"

namespace quern {

namespace {

template <format::Quantized Format>
void decode_group(StoredBlock<Format::kLayout> block, int group, float* values) {
    constexpr int kWords = Format::kCoding.group / 4;
    const GroupScale scale = scale_of<Format>(block, group);
    for (int word = group * kWords; word < (group + 1) * kWords; ++word) {
        const uint32_t codes = codes_of<Format>(block, word);
        for (int i = 4 * word; i < 4 * word + 4; ++i) values[i] = decoded_weight<Format>(block, i, codes, scale);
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
