// Rounds activations to int8, in blocks as wide as the weight blocks that they will meet.
#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// Returns the step: x is about step * code.
template <class V, int kBlock>
float quantize_block(const float* x, uint32_t* codes) {
    using Floats = typename V::Floats;
    using Words = typename V::Words;
    // Magnitudes compare as their bits do. That way NaN is the largest, and a fault shows in the logits.
    typename V::Ints largest{};
    QUERN_UNROLL
    for (int i = 0; i < kBlock; i += V::kLanes) {
        const auto magnitude = load<typename V::Ints>(x + i) & INT32_MAX;
        largest = largest > magnitude ? largest : magnitude;
    }
    const auto range = bits_as<float>(largest_lane<V>(largest));
    // Dividing 127 by a smaller range would overflow, and such values round to nothing anyway.
    const float inverse = range > 0x1p-120F ? 127 / range : 0;
    const auto rounded = [&](int i) {
        // Floats near 1.5 * 2^23 are 1 apart, so the sum rounds to an integer, and holds it in its low bits.
        const auto shift = splat<Floats>(0x1.8p23F);
        return bits_as<typename V::Ints>(bits_as<Words>(load<Floats>(x + i * V::kLanes) * inverse + shift) -
                                         bits_as<Words>(shift));
    };
    store_bytes<V, kBlock>(codes, rounded);
    return range / 127;
}

/// A `Panel` is one token's activations for one panel of columns, in the form that some way of summing wants. It has
/// `steps`, one for each block of `kBlock`, and `put(block, codes)`, which takes a block's signed bytes.
template <class V, class Panel>
[[gnu::flatten]] void quantize_activations(const float* x, int columns, std::byte* activations, size_t panel_stride) {
    for (int start = 0; start < columns; start += Panel::kBlock) {
        auto& panel = *reinterpret_cast<Panel*>(activations + start / kPanelColumns * panel_stride);
        const int block = start % kPanelColumns / Panel::kBlock;
        uint32_t codes[Panel::kBlock / 4];
        panel.steps[block] = quantize_block<V, Panel::kBlock>(x + start, codes);
        panel.put(block, codes);
    }
}

}  // namespace quern::cpu
