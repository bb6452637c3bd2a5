// Rounds activations to int8, in blocks as wide as the weight blocks that they will meet.
#pragma once

#include <algorithm>
#include <bit>

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// How the codes of a format are multiplied.
///
/// Products add up in int16 pairs over a run of words, and only then are widened and scaled, which is what makes the
/// kernel fast. A run must not overflow, so 8-bit codes are split into two planes of 4 bits. A code's zero point costs
/// nothing per weight: a run's pairs start from a seed, -zero times the activations that each will meet.
template <format::Coding kCoding>
struct Arithmetic {
    static constexpr int kPlanes = kCoding.bits > 7 ? 2 : 1;
    /// The zero point, which lies wholly in the top plane.
    static constexpr int kZero = kPlanes == 2 ? kCoding.zero / 16 : kCoding.zero;
    static constexpr int kLargestWeight = kPlanes == 2 ? 15 : std::max(kZero, (1 << kCoding.bits) - 1 - kZero);
    /// A long block with no scales is cut into groups all the same, which keeps its loops short.
    static constexpr int kGroupWords = std::min(kCoding.group, 32) / 4;
    static constexpr int kGroups = kCoding.weights / 4 / kGroupWords;
    static constexpr int kRunWords =
        std::min<int>(kGroupWords, std::bit_floor(INT16_MAX / (2U * 127 * kLargestWeight)));
    /// A part of a block is the groups that share a step.
    static constexpr int kParts = kCoding.group_steps ? kGroups : 1;
    /// The activations in one of a panel's sums.
    static constexpr int kSummed = 4 * (kZero > 0 ? kRunWords : kGroupWords);

    static_assert(kGroups == kCoding.groups() || !(kCoding.has_scales() || kCoding.has_mins));
    static_assert(kZero == 0 || !kCoding.has_mins);

    static auto plane_of(auto codes, int plane) {
        return kPlanes == 1 ? codes : (plane == 0 ? codes >> 4 : codes) & format::each_byte(0x0F);
    }
};

/// One token's activations for one panel.
template <int kBlock, int kGroup, int kZero>
struct QuantizedPanel {
    static constexpr int kGroups = kPanelColumns / kGroup;

    uint32_t codes[kPanelColumns / 4];  ///< Signed bytes.
    float steps[kPanelColumns / kBlock];
    /// With a zero point, each run's seed as a pair. Without one, each group's sum, which the mins multiply.
    int16_t sums[kZero > 0 ? 2 * kGroups : kGroups];

    uint32_t pair(int i) const { return load<uint32_t>(&sums[2 * i]); }
};

template <format::Coding kCoding>
using PanelFor = QuantizedPanel<kCoding.weights, Arithmetic<kCoding>::kSummed, Arithmetic<kCoding>::kZero>;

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
    QUERN_UNROLL
    for (int i = 0; i < kBlock / V::kLanes; i += 4) {
        store(codes + i * V::kLanes / 4, V::narrow(rounded(i), rounded(i + 1), rounded(i + 2), rounded(i + 3)));
    }
    return range / 127;
}

template <class V, int kBlock, int kGroup, int kZero>
[[gnu::flatten]] void quantize_activations(const float* x, int columns, std::byte* activations, size_t panel_stride) {
    using Words = typename V::Words;
    for (int start = 0; start < columns; start += kBlock) {
        auto& panel = *reinterpret_cast<QuantizedPanel<kBlock, kGroup, kZero>*>(activations +
                                                                                start / kPanelColumns * panel_stride);
        const int column = start % kPanelColumns;
        panel.steps[column / kBlock] = quantize_block<V, kBlock>(x + start, &panel.codes[column / 4]);

        int16_t pairs[kBlock / 4][2];
        QUERN_UNROLL
        for (int word = 0; word < kBlock / 4; word += V::kLanes) {
            store(pairs[word],
                  V::dot_pairs(splat<Words>(format::each_byte(1)), load<Words>(&panel.codes[column / 4 + word])));
        }
        for (int group = 0; group < kBlock / kGroup; ++group) {
            int first = 0;
            int second = 0;
            QUERN_UNROLL
            for (int word = group * kGroup / 4; word < (group + 1) * kGroup / 4; ++word) {
                first += pairs[word][0];
                second += pairs[word][1];
            }
            const int index = column / kGroup + group;
            if constexpr (kZero > 0) {
                panel.sums[2 * index] = static_cast<int16_t>(-kZero * first);
                panel.sums[2 * index + 1] = static_cast<int16_t>(-kZero * second);
            } else {
                panel.sums[index] = static_cast<int16_t>(first + second);
            }
        }
    }
}

}  // namespace quern::cpu
