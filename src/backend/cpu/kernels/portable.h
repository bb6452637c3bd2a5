// The vector layer for any processor, in the compiler's generic 128-bit vectors. vectors.h says what each member does.
#pragma once

#include "backend/cpu/kernels/vectors.h"
#include "base/half.h"

namespace quern::cpu {

namespace {

struct Portable {
    static constexpr int kLanes = 4;
    static constexpr bool kUnrollsFormats = false;
    static constexpr bool kFetchesThroughL2 = true;
    using Floats = float __attribute__((vector_size(16)));
    using Ints = int32_t __attribute__((vector_size(16)));
    using Words = uint32_t __attribute__((vector_size(16)));
    using Pairs = uint16_t __attribute__((vector_size(16)));

    /// Rounds twice, since a true FMA is a slow library call on a processor without one.
    static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
    static Floats max(Floats a, Floats b) { return a > b ? a : b; }
    static Floats sqrt(Floats a) {
        for (int lane = 0; lane < kLanes; ++lane) a[lane] = __builtin_sqrtf(a[lane]);
        return a;
    }

    static Floats load_halves(const void* from) { return low_halves(widen_halves(from)); }
    static Floats load_bfloats(const void* from) { return bits_as<Floats>(widen_halves(from) << 16); }
    static Words widen_halves(const void* from) {
        using Halves = uint16_t __attribute__((vector_size(8)));
        return __builtin_convertvector(load<Halves>(from), Words);
    }
    static Words widen_bytes(const void* from) {
        using Bytes = uint8_t __attribute__((vector_size(4)));
        return __builtin_convertvector(load<Bytes>(from), Words);
    }
    /// `half_to_float`, on every lane.
    static Floats low_halves(Words lanes) {
        const Words shifted = (lanes & 0x7FFFU) << 13;
        const auto finite = bits_as<Words>(bits_as<Floats>(shifted) * 0x1p112F);
        return bits_as<Floats>((lanes & 0x8000U) << 16 |
                               ((lanes & 0x7C00U) == 0x7C00U ? shifted | 0x7F800000U : finite));
    }
    static void store_halves(uint16_t* to, Floats x) {
        for (int lane = 0; lane < kLanes; ++lane) to[lane] = float_to_half(x[lane]);
    }

    static Words narrow(Ints a, Ints b, Ints c, Ints d) {
        using Bytes = int8_t __attribute__((vector_size(4)));
        const auto word = [](Ints values) { return bits_as<uint32_t>(__builtin_convertvector(values, Bytes)); };
        return Words{word(a), word(b), word(c), word(d)};
    }

    /// Without a byte shuffle this is long, so there is one copy of it.
    [[gnu::noinline, gnu::pure]] static Words lookup(const format::ByteTable& table, Words indices) {
        using Bytes = uint8_t __attribute__((vector_size(16)));
        const Bytes wanted = bits_as<Bytes>(indices) & 0x8F;
        Bytes found{};
        QUERN_UNROLL
        for (uint8_t i = 0; i < 16; ++i) found |= bits_as<Bytes>(wanted == i) & table[i];
        return bits_as<Words>(found);
    }
    static Words gather(const uint32_t* table, Words indices) {
        return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
    }

    static void hold(auto& /*value*/) {}

    static Words dot_pairs(Words u, Words s) {
        const auto codes = bits_as<Pairs>(u);
        return bits_as<Words>((codes & 0xFF) * high_bytes(s << 8) + (codes >> 8) * high_bytes(s));
    }
    static Words add_pairs(Words a, Words b) { return bits_as<Words>(bits_as<Pairs>(a) + bits_as<Pairs>(b)); }
    static Words multiply_pairs(Words a, Words b) { return bits_as<Words>(bits_as<Pairs>(a) * bits_as<Pairs>(b)); }
    static Ints reduce_pairs(Words a, Words b) {
        const auto high = [](Words lanes) { return bits_as<Ints>(lanes) >> 16; };
        return high(a << 16) * high(b << 16) + high(a) * high(b);
    }
    static Words pair_of_bytes(Words lanes, int i, int j) {
        return bits_as<Words>(high_bytes((lanes >> (8 * i) & 0xFFU) << 8 | lanes >> (8 * j) << 24));
    }

private:
    /// The top byte of each int16, extended with its sign.
    static Pairs high_bytes(Words lanes) {
        using SignedPairs = int16_t __attribute__((vector_size(16)));
        return bits_as<Pairs>(bits_as<SignedPairs>(lanes) >> 8);
    }
};

}  // namespace

}  // namespace quern::cpu
