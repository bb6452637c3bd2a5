// The vector layer for AVX2 with FMA and F16C. vectors.h says what each member does.
#pragma once

#include <immintrin.h>

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

namespace {

struct Avx2 {
    static constexpr int kLanes = 8;
    static constexpr bool kUnrollsFormats = true;
    static constexpr bool kFetchesThroughL2 = false;  // Zen 3 decodes about 5% faster without
    using Floats = float __attribute__((vector_size(32)));
    using Ints = int32_t __attribute__((vector_size(32)));
    using Words = uint32_t __attribute__((vector_size(32)));
    using Pairs = uint16_t __attribute__((vector_size(32)));

    static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
    static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
    static Floats sqrt(Floats a) { return _mm256_sqrt_ps(a); }

    static Floats load_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
    static Floats load_bfloats(const void* from) { return bits_as<Floats>(widen_halves(from) << 16); }
    static Words widen_halves(const void* from) { return words(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
    static Words widen_bytes(const void* from) {
        return words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
    }
    static Floats low_halves(Words lanes) {
        const __m256i low = raw(lanes & 0xFFFFU);
        return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
    }
    static void store_halves(void* to, Floats x) { store(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

    static Words narrow(Ints a, Ints b, Ints c, Ints d) {
        // The packs work within each 128-bit half, which leaves the words interleaved.
        const __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(raw(a), raw(b)), _mm256_packs_epi32(raw(c), raw(d)));
        return words(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }

    static Words pick_bytes(Words lanes, uint32_t order) {
        const Words lane_starts = Words{0, 4, 8, 12, 0, 4, 8, 12} * format::each_byte(1);
        return words(_mm256_shuffle_epi8(raw(lanes), raw(lane_starts + order)));
    }
    static Words byte_sums(Words a, Words b, Words c, Words d) {
        const auto pair_sums = [](__m256i first, __m256i second) {
            const __m256i ones = _mm256_set1_epi8(1);
            return _mm256_packus_epi16(_mm256_maddubs_epi16(first, ones), _mm256_maddubs_epi16(second, ones));
        };
        // In each 128-bit half this has four lanes' sums of a, then those of b, and so on.
        const __m256i sums = pair_sums(pair_sums(raw(a), raw(b)), pair_sums(raw(c), raw(d)));
        return words(
            _mm256_shuffle_epi8(sums, raw(Words{0, 1, 2, 3, 0, 1, 2, 3} * format::each_byte(1) + 0x0C080400U)));
    }
    static Words ternary_digits(Words bytes, uint32_t powers) {
        const auto top_digits = [](Words tops) { return words(_mm256_mulhi_epu16(raw(tops), _mm256_set1_epi16(3))); };
        const auto even_powers = splat<Words>(powers << 8 & 0xFF00FF00U);
        const auto odd_powers = splat<Words>(powers >> 8 & 0x00FF00FFU);
        return top_digits(multiply_pairs(bytes, even_powers)) |
               top_digits(multiply_pairs(bytes & 0xFF00FF00U, odd_powers)) << 8;
    }
    static Words lookup(const format::ByteTable& table, Words indices) {
        return words(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(&table)), raw(indices)));
    }
    /// The gather instruction is microcode on AMD's processors, and on Intel's that are patched against Downfall. Plain
    /// loads take less time, and let other work go on meanwhile.
    static Words gather(const uint32_t* table, const Words& indices) {
        const auto four = [&](int first) {
            const auto entry = [&](int lane) { return static_cast<int>(table[indices[first + lane]]); };
            const __m128i two = _mm_insert_epi32(_mm_cvtsi32_si128(entry(0)), entry(1), 1);
            return _mm_insert_epi32(_mm_insert_epi32(two, entry(2), 2), entry(3), 3);
        };
        return words(_mm256_set_m128i(four(4), four(0)));
    }

    static void hold(auto& value) { asm volatile("" : "+x"(value)); }

    static Words dot_pairs(Words u, Words s) { return words(_mm256_maddubs_epi16(raw(u), raw(s))); }
    static Words add_pairs(Words a, Words b) { return bits_as<Words>(bits_as<Pairs>(a) + bits_as<Pairs>(b)); }
    static Words multiply_pairs(Words a, Words b) { return words(_mm256_mullo_epi16(raw(a), raw(b))); }
    static Ints reduce_pairs(Words a, Words b) { return bits_as<Ints>(_mm256_madd_epi16(raw(a), raw(b))); }
    static Words pair_of_bytes(Words lanes, int i, int j) {
        // Move each byte to the top of its int16, and shift it back down with its sign.
        return words(_mm256_srai_epi16(raw(pick_bytes(lanes, i << 8 | j << 24)), 8));
    }

private:
    static __m256i raw(auto vector) { return bits_as<__m256i>(vector); }
    static Words words(__m256i vector) { return bits_as<Words>(vector); }
};

}  // namespace

}  // namespace quern::cpu
