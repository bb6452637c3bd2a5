// From a format's fields to the weights of one row, for any `Block` whose words are plain integers. The host's decoder
// and the GPU's kernels are both written over these.
#pragma once

#include <span>

#include "quant/formats/format.h"

namespace quern {

constexpr uint8_t byte_of(uint32_t word, int index) { return static_cast<uint8_t>(word >> (index % 4 * 8)); }

/// Empty for a format that has none.
template <class Format>
std::span<const uint32_t> codebook_of() {
    if constexpr (format::Indexed<Format>) return Format::kCodebook.entries;
    return {};
}

/// The codes of a block's weights from 4 * word on, one in each byte.
template <class Format>
constexpr uint32_t codes_of(const auto& block, int word, const uint32_t* codebook) {
    if constexpr (format::Indexed<Format>) {
        const int run = word / format::kRunWords;
        const int i = word % format::kRunWords;
        return Format::codes(block, run, i, codebook[Format::index(block, run, i / Format::kEntryWords)]);
    } else {
        return Format::codes(block, word);
    }
}

/// A weight of the group is step * (code - zero) - min.
struct GroupScale {
    float step = 0;
    float min = 0;
};

template <class Format>
constexpr GroupScale scale_of(const auto& block, int group) {
    constexpr bool kHasScales = Format::kCoding.has_scales();
    GroupScale scale;
    if constexpr (Format::kCoding.group_steps) {
        scale.step = Format::step(block, group);
    } else if constexpr (requires { Format::scale(block, group); }) {
        scale.step = Format::step(block) * static_cast<int8_t>(Format::scale(block, group));
    } else if constexpr (kHasScales) {
        scale.step = Format::step(block) * static_cast<int8_t>(byte_of(Format::scales(block, group / 4), group));
    } else {
        scale.step = Format::step(block);
    }
    if constexpr (Format::kCoding.has_mins) {
        scale.min = Format::min_step(block);
        if constexpr (kHasScales) scale.min *= byte_of(Format::mins(block, group / 4), group);
    }
    return scale;
}

/// The block's weight i, from the word of codes that has it.
template <class Format>
constexpr float decoded_weight(const auto& block, int i, uint32_t codes, GroupScale scale) {
    auto level = static_cast<float>(byte_of(codes, i) - Format::kCoding.zero);
    if constexpr (requires { Format::decoded(block, i, level); }) level = Format::decoded(block, i, level);
    return scale.step * level - scale.min;
}

}  // namespace quern
