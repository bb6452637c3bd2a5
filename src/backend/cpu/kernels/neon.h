// The vector layer for Arm's NEON with dotprod. vectors.h and dot_sums.h say what each member does, and the portable
// layer supplies those that compile well as they are.
#pragma once

#include <arm_neon.h>

#include "backend/cpu/kernels/portable.h"

namespace quern::cpu {

namespace {

struct Neon : Portable {
    static constexpr bool kUnrollsFormats = true;
    static constexpr bool kSignedCodes = true;

    static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
    static Floats sqrt(Floats a) { return vsqrtq_f32(a); }

    static Floats load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
    static Floats load_bfloats(const void* from) { return bits_as<Floats>(vshll_n_u16(load<uint16x4_t>(from), 16)); }
    static Words widen_halves(const void* from) { return vmovl_u16(load<uint16x4_t>(from)); }
    static Words widen_bytes(const void* from) {
        return vmovl_u16(vget_low_u16(vmovl_u8(bits_as<uint8x8_t>(vdup_n_u32(load<uint32_t>(from))))));
    }
    static Floats low_halves(Words lanes) { return vcvt_f32_f16(bits_as<float16x4_t>(vmovn_u32(lanes))); }
    static void store_halves(void* to, Floats x) { store(to, vcvt_f16_f32(x)); }

    static Words narrow(Ints a, Ints b, Ints c, Ints d) {
        const auto evens = [](auto first, auto second) { return vuzp1q_s8(bytes(first), bytes(second)); };
        return bits_as<Words>(evens(evens(a, b), evens(c, d)));
    }

    static Words lookup(const format::ByteTable& table, Words indices) {
        // An index past the table's end finds 0.
        return bits_as<Words>(
            vqtbl1q_s8(load<int8x16_t>(&table), bits_as<uint8x16_t>(indices & format::each_byte(0x8F))));
    }

    static void hold(auto& value) { asm volatile("" : "+w"(value)); }

    static Words pair_of_bytes(Words lanes, int i, int j) {
        // Move each byte to the top of its int16, and shift it back down with its sign.
        const Words order = Words{0, 4, 8, 12} * format::each_byte(1) + static_cast<uint32_t>(i << 8 | j << 24);
        return bits_as<Words>(bits_as<int16x8_t>(vqtbl1q_s8(bytes(lanes), bits_as<uint8x16_t>(order))) >> 8);
    }

    static Ints dot(Ints sums, Words codes, const uint32_t* inputs, int i) {
        const auto four = load<int8x16_t>(inputs + i / 4 * 4);
        switch (i % 4) {  // which is known once the caller's loop is unrolled
            case 0: return vdotq_laneq_s32(sums, bytes(codes), four, 0);
            case 1: return vdotq_laneq_s32(sums, bytes(codes), four, 1);
            case 2: return vdotq_laneq_s32(sums, bytes(codes), four, 2);
            default: return vdotq_laneq_s32(sums, bytes(codes), four, 3);
        }
    }

protected:
    static int8x16_t bytes(auto vector) { return bits_as<int8x16_t>(vector); }
};

}  // namespace

}  // namespace quern::cpu
