// Portable conversions for the two 16-bit float formats.
#pragma once

#include <bit>
#include <cstdint>

namespace quern {

constexpr float kLargestHalf = 65504.0F;

constexpr float bfloat_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float half_to_float(uint16_t bits) {
    const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
    const uint32_t shifted = uint32_t{bits & 0x7FFFU} << 13;
    if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | shifted);
    // Multiplying by 2^112 moves the exponent's bias from 15 to 127, and normalises subnormals on the way.
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F));
}

/// Rounds to nearest, ties to even.
inline uint16_t float_to_half(float value) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
    uint32_t bits = 0;
    if (magnitude >= std::bit_cast<uint32_t>(65536.0F)) {
        bits = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
        // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so this sum does the rounding.
        bits = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
        const uint32_t rebiased = magnitude - (112U << 23);
        bits = (rebiased + 0xFFFU + ((rebiased >> 13) & 1U)) >> 13;
    }
    return static_cast<uint16_t>(sign | bits);
}

}  // namespace quern
