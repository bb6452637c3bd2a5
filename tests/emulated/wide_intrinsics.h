// The intrinsics of AVX-512 and VNNI, for a processor that has only AVX2.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <array>

namespace quern::test {

template <class Vector>
using Halves = std::array<Vector, 2>;

/// Does a conversion that doubles a vector's width as two of AVX2's.
template <class Wide>
Wide widen(__m256i narrow, auto convert) {
    const auto halves = __builtin_bit_cast(Halves<__m128i>, narrow);
    return __builtin_bit_cast(Wide, (std::array{convert(halves[0]), convert(halves[1])}));
}

// SIMDe 0.7 lacks these.

inline __m512 cvtph_ps(__m256i a) {
    return widen<__m512>(a, [](__m128i half) { return _mm256_cvtph_ps(half); });
}

inline __m512i cvtepu16_epi32(__m256i a) {
    return widen<__m512i>(a, [](__m128i half) { return _mm256_cvtepu16_epi32(half); });
}

inline __m512i cvtepu8_epi32(__m128i a) { return cvtepu16_epi32(_mm256_cvtepu8_epi16(a)); }

template <int kRounding>
__m256i cvtps_ph(__m512 a) {
    const auto halves = __builtin_bit_cast(Halves<__m256>, a);
    return _mm256_setr_m128i(_mm256_cvtps_ph(halves[0], kRounding), _mm256_cvtps_ph(halves[1], kRounding));
}

inline __m512i mulhi_epu16(__m512i a, __m512i b) {
    const auto first = __builtin_bit_cast(Halves<__m256i>, a);
    const auto second = __builtin_bit_cast(Halves<__m256i>, b);
    return __builtin_bit_cast(
        __m512i, (std::array{_mm256_mulhi_epu16(first[0], second[0]), _mm256_mulhi_epu16(first[1], second[1])}));
}

using Lanes = std::array<int32_t, 16>;

[[gnu::noinline]] inline __m256i cvtepi32_epi16(__m512i a) {
    std::array<int16_t, 16> low{};
    for (int lane = 0; const int32_t value : __builtin_bit_cast(Lanes, a)) low[lane++] = static_cast<int16_t>(value);
    return __builtin_bit_cast(__m256i, low);
}

[[gnu::noinline]] inline __m512i i32gather_epi32(__m512i indices, const void* base, int scale) {
    auto lanes = __builtin_bit_cast(Lanes, indices);
    for (int32_t& lane : lanes) __builtin_memcpy(&lane, static_cast<const char*>(base) + lane * scale, sizeof lane);
    return __builtin_bit_cast(__m512i, lanes);
}

[[gnu::noinline]] inline __m512 dpbf16_ps(__m512 sums, __m512i a, __m512i b) {
    auto lanes = __builtin_bit_cast(std::array<float, 16>, sums);
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
        for (const int shift : {16, 0}) {
            const auto value = [&](__m512i pairs) {
                return __builtin_bit_cast(float, __builtin_bit_cast(Lanes, pairs)[lane] >> shift << 16);
            };
            lanes[lane] += value(a) * value(b);
        }
    }
    return __builtin_bit_cast(__m512, lanes);
}

/// SIMDe's dot products are long, and the kernels would inline thousands of them.
template <auto kFunction, class Vector>
[[gnu::noinline]] Vector out_of_line(Vector sums, Vector a, Vector b) {
    return kFunction(sums, a, b);
}

}  // namespace quern::test

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_i32gather_epi32
#undef _mm256_dpbusd_epi32
#undef _mm512_dpbusd_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_dpbf16_ps
#undef _mm512_mulhi_epu16

#define _mm512_cvtph_ps quern::test::cvtph_ps
#define _mm512_cvtps_ph(a, rounding) quern::test::cvtps_ph<rounding>(a)
#define _mm512_cvtepu16_epi32 quern::test::cvtepu16_epi32
#define _mm512_cvtepu8_epi32 quern::test::cvtepu8_epi32
#define _mm512_cvtepi32_epi16 quern::test::cvtepi32_epi16
#define _mm512_i32gather_epi32 quern::test::i32gather_epi32
#define _mm512_mulhi_epu16 quern::test::mulhi_epu16
#define _mm512_dpbf16_ps quern::test::dpbf16_ps
#define _mm256_dpbusd_epi32 quern::test::out_of_line<simde_mm256_dpbusd_epi32>
#define _mm512_dpbusd_epi32 quern::test::out_of_line<simde_mm512_dpbusd_epi32>
#define _mm512_dpwssd_epi32 quern::test::out_of_line<simde_mm512_dpwssd_epi32>
