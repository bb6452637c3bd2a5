// The vector layer for AVX-512 with BW, DQ and VL, without the members that only quantized products need. vectors.h
// says what each member does.
#pragma once

// GCC 12 warns of the vectors that its own intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

namespace {

struct Avx512F {
    static constexpr int kLanes = 16;
    static constexpr bool kUnrollsFormats = true;
    static constexpr bool kFetchesThroughL2 = true;
    using Floats = float __attribute__((vector_size(64)));
    using Ints = int32_t __attribute__((vector_size(64)));
    using Words = uint32_t __attribute__((vector_size(64)));

    static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
    static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
    static Floats sqrt(Floats a) { return _mm512_sqrt_ps(a); }

    static Floats load_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
    static Floats load_bfloats(const void* from) { return bits_as<Floats>(widen_halves(from) << 16); }
    static Words widen_halves(const void* from) { return words(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
    static Words widen_bytes(const void* from) { return words(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
    static __m256i narrow_halves(Words lanes) { return _mm512_cvtepi32_epi16(raw(lanes)); }
    static Floats low_halves(Words lanes) { return _mm512_cvtph_ps(narrow_halves(lanes)); }
    static void store_halves(void* to, Floats x) { store(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

    static Words narrow(Ints a, Ints b, Ints c, Ints d) {
        // The packs work within each 128-bit quarter, which leaves the words transposed.
        const __m512i bytes =
            _mm512_packs_epi16(_mm512_packs_epi32(raw(a), raw(b)), _mm512_packs_epi32(raw(c), raw(d)));
        return words(_mm512_permutexvar_epi32(raw(Words{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), bytes));
    }

#if defined(__AVX512F__)
    static void hold(auto& value) { asm volatile("" : "+v"(value)); }
#else  // The tests emulate intrinsics, but cannot emulate assembly.
    static void hold(auto& /*value*/) {}
#endif

protected:
    static __m512i raw(auto vector) { return bits_as<__m512i>(vector); }
    static Words words(__m512i vector) { return bits_as<Words>(vector); }
};

}  // namespace

}  // namespace quern::cpu
