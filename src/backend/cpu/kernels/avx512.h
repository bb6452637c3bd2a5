// The vector layer for AVX-512 with BW, DQ, VL and VNNI. vectors.h, dot_sums.h and bfloat_product.h say what each
// member does. Only `add_bfloat_products` needs more.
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

struct Avx512 {
    static constexpr int kLanes = 16;
    static constexpr bool kUnrollsFormats = true;
    static constexpr bool kFetchesThroughL2 = true;
    static constexpr bool kSignedCodes = false;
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

    static Words copy_byte(Words lanes, int n) { return shuffle_bytes(lanes, lane_starts() + format::each_byte(n)); }
    static Words byte_sums(Words a, Words b, Words c, Words d) {
        static constexpr uint32_t kOnes = format::each_byte(1);
        Ints sums = dot(Ints{}, d, &kOnes, 0);
        for (const Words next : {c, b, a}) sums = dot(sums << 8, next, &kOnes, 0);
        return bits_as<Words>(sums);
    }
    static Words ternary_digits(Words bytes, uint32_t powers) {
        const auto top_digits = [](Words pairs, uint32_t factors) {
            const __m512i tops = _mm512_mullo_epi16(raw(pairs), raw(splat<Words>(factors)));
            return words(_mm512_mulhi_epu16(tops, _mm512_set1_epi16(3)));
        };
        return top_digits(bytes, powers << 8 & 0xFF00FF00U) | top_digits(bytes & 0xFF00FF00U, powers >> 8 & 0x00FF00FFU)
                                                                  << 8;
    }
    static Words lookup(const format::ByteTable& table, Words indices) {
        return words(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(&table)), raw(indices)));
    }
    static Words gather(const uint32_t* table, Words indices) {
        return words(_mm512_i32gather_epi32(raw(indices), table, sizeof *table));
    }

    /// Two vectors of indices share one of 16-bit lanes.
    template <size_t kSize, int kCount>
    requires(kSize <= 1024) static void select_entries(const format::Codebook<kSize>& book, Words (&indices)[kCount]) {
        const auto shifts = splat<Words>(static_cast<uint32_t>(book.gap) << 16);
        const uint32_t levels = format::each_byte(book.gap == 2 ? 0x33 : 0x0F);
        repeat<true, kCount / 2>([&](int i) {
            const Words both = words(select<kSize>(book.folded.data(), raw(indices[2 * i] | indices[2 * i + 1] << 16)));
            repeat<true, 2>([&](int half) {
                const Words twice = shuffle_bytes(both, lane_starts() + (half == 0 ? 0x01000100U : 0x03020302U));
                indices[2 * i + half] = words(_mm512_srlv_epi16(raw(twice), raw(shifts))) & levels;
            });
        });
    }

    static Words pair_of_bytes(Words lanes, int i, int j) {
        // Move each byte to the top of its int16, and shift it back down with its sign.
        const Words order = lane_starts() + static_cast<uint32_t>(i << 8 | j << 24);
        return words(_mm512_srai_epi16(raw(shuffle_bytes(lanes, order)), 8));
    }
    static Words zip_halves(const void* from) {
        const Words order = bits_as<Words>(lane_indices<Avx512>()) * 0x00010001U + (kLanes << 16);
        return words(_mm512_permutexvar_epi16(raw(order), load<__m512i>(from)));
    }

#if defined(__AVX512VNNI__)
    static void hold(auto& value) { asm volatile("" : "+v"(value)); }

    // From the intrinsics, GCC 12 makes the broadcast an instruction of its own, and copies the sums about.
    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        asm volatile("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(inputs[i]));
        return sums;
    }
    static Ints add_pair_products(Ints sums, Words a, Words b) {
        asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
        return sums;
    }
    static Floats add_bfloat_products(Floats sums, Words pairs, const uint32_t& x) {
        asm volatile("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(pairs), "m"(x));
        return sums;
    }
#else  // The tests emulate intrinsics, but cannot emulate assembly.
    static void hold(auto& /*value*/) {}

    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        return bits_as<Ints>(_mm512_dpbusd_epi32(raw(sums), raw(codes), raw(splat<Words>(inputs[i]))));
    }
    static Ints add_pair_products(Ints sums, Words a, Words b) {
        return bits_as<Ints>(_mm512_dpwssd_epi32(raw(sums), raw(a), raw(b)));
    }
    static Floats add_bfloat_products(Floats sums, Words pairs, const uint32_t& x) {
        return _mm512_dpbf16_ps(sums, raw(pairs), raw(splat<Words>(x)));
    }
#endif

private:
    /// Where each lane starts in its 128 bits, in all four of its bytes.
    static Words lane_starts() {
        return Words{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * format::each_byte(1);
    }
    static Words shuffle_bytes(Words lanes, Words order) { return words(_mm512_shuffle_epi8(raw(lanes), raw(order))); }

    /// One shuffle chooses among 64 fields, and each higher bit of an index chooses between two halves.
    template <int kSize>
    static __m512i select(const uint16_t* table, __m512i indices) {
        if constexpr (kSize == 64) {
            return _mm512_permutex2var_epi16(load<__m512i>(table), indices, load<__m512i>(table + 32));
        } else {
            return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(kSize / 2)),
                                           select<kSize / 2>(table, indices),
                                           select<kSize / 2>(table + kSize / 2, indices));
        }
    }

    static __m512i raw(auto vector) { return bits_as<__m512i>(vector); }
    static Words words(__m512i vector) { return bits_as<Words>(vector); }
};

}  // namespace

ProductKernels avx512_product(TensorType weights);

}  // namespace quern::cpu
