#include "quant/decode.h"

#include "base/error.h"
#include "quant/formats.h"
#include "quant/stored_block.h"

namespace quern {

namespace {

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
