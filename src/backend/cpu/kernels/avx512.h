// The vector layer for AVX-512 with VNNI. vectors.h, dot_sums.h and bfloat_product.h say what each member does. Only
// `add_bfloat_products` needs more.
#pragma once

#include "backend/cpu/kernels/avx512f.h"

namespace quern::cpu {

namespace {

struct Avx512 : Avx512F {
    static constexpr bool kSignedCodes = false;

    static Words pick_bytes(Words lanes, uint32_t order) { return shuffle_bytes(lanes, lane_starts() + order); }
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
    // From the intrinsics, GCC 12 makes the broadcast an instruction of its own, and copies the sums about.
    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        asm volatile("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(inputs[i]));
        return sums;
    }
    static Ints dot_vectors(Ints sums, Words codes, Words inputs) {
        asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(inputs));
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
    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        return dot_vectors(sums, codes, splat<Words>(inputs[i]));
    }
    static Ints dot_vectors(Ints sums, Words codes, Words inputs) {
        return bits_as<Ints>(_mm512_dpbusd_epi32(raw(sums), raw(codes), raw(inputs)));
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
};

}  // namespace

}  // namespace quern::cpu
