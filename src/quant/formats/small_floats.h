// Formats whose weights are floats of 4 or 8 bits, from the Open Compute Project's specifications, times a scale.
#pragma once

#include "quant/formats/format.h"

namespace quern::format {

/// Twice the values of E2M1, which makes them whole.
inline constexpr std::array<int8_t, 16> kE2m1Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// E4M3's bits, put at the bottom of an F32's exponent and the top of its fraction, give its value over this.
constexpr float kE4m3Factor = 0x1p120F;

/// A byte e for the scale 2^(e-127), then nibbles as in Q4_0.
struct MXFP4 {
    static constexpr TensorType kType = TensorType::MXFP4;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 0, .words = 4, .tail_halves = 0, .head_bytes = 1};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) {
        const auto e = block.byte(0);
        return block.as_float(e < 2 ? (e + 1) << 21
                                    : (e - 1) << 23);  // half of the scale, so the first two are subnormal
    }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kE2m1Levels, 16>(block, nibbles(block, 0, 4, i));
    }
};

/// MXFP4 with its nibbles in the weights' order, as in Ollama's first files and in safetensors.
struct MXFP4_OLLAMA {
    static constexpr TensorType kType = TensorType::MXFP4_OLLAMA;
    static constexpr Layout kLayout{.weights = 32, .head_halves = 0, .words = 4, .tail_halves = 0, .head_bytes = 1};
    static constexpr Coding kCoding{.weights = 32, .group = 32, .bits = 5, .zero = 16, .has_mins = false};
    static constexpr auto step(const auto& block) { return MXFP4::step(block); }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kE2m1Levels, 16>(block, spread_fields(block.word(i / 2), i % 2 * 16, 4));
    }
};

/// Four E4M3 scales, then each group's 8 bytes of nibbles. As in llama.cpp, a scale has no sign and 0x7F means zero.
struct NVFP4 {
    static constexpr TensorType kType = TensorType::NVFP4;
    static constexpr Layout kLayout{.weights = 64, .head_halves = 0, .words = 9, .tail_halves = 0};
    static constexpr Coding kCoding{
        .weights = 64, .group = 16, .bits = 5, .zero = 16, .has_mins = false, .group_steps = true};
    static constexpr auto step(const auto& block, int g) {
        const auto scale = field(block, 0, 8, g);
        return block.as_float(bits(scale == 0x7F ? scale & 0 : scale, 0, 7, 20)) * (kE4m3Factor / 2);
    }
    static constexpr auto codes(const auto& block, int i) {
        return level_codes<kE2m1Levels, 16>(block, nibbles(block, 1, 2, i));
    }
};

/// NVFP4 with its matrix's scale in each row's header.
struct NVFP4_SCALED : NVFP4 {
    static constexpr TensorType kType = TensorType::NVFP4_SCALED;
    static constexpr Layout kLayout{.weights = 64, .head_halves = 0, .words = 9, .tail_halves = 0, .header_bytes = 4};
    static constexpr auto step(const auto& block, int g) { return NVFP4::step(block, g) * RowFloat::step(block); }
};

/// An F32 scale, then an E4M3 byte for each weight.
template <TensorType kId, int kWeights>
struct ScaledE4m3 {
    static constexpr TensorType kType = kId;
    static constexpr Layout kLayout{.weights = kWeights, .head_halves = 0, .words = 1 + kWeights / 4, .tail_halves = 0};
    static constexpr auto value(const auto& block, int i) {
        const auto word = block.word(1 + i / 4);
        const auto size = bits(word, i % 4 * 8, 7, 20);
        const auto magnitude = size == 0x7FU << 20 ? size | 0x7F800000U : size;
        return block.as_float(magnitude | bits(word, i % 4 * 8 + 7, 1, 31)) * kE4m3Factor *
               block.as_float(block.word(0));
    }
};

using F8_E4M3_32 = ScaledE4m3<TensorType::F8_E4M3_32, 32>;
using F8_E4M3_128 = ScaledE4m3<TensorType::F8_E4M3_128, 128>;

}  // namespace quern::format
