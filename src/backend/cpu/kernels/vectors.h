// Helpers over a vector layer. Every kernel is a template over such a layer, `V`, which provides
//
//     kLanes, Floats, Ints, Words       GCC vectors of float, int32_t and uint32_t, with the usual operators
//     kUnrollsFormats                   whether to compile the faster, and much longer, form of each format's kernel
//     kFetchesThroughL2                 whether to ask for each line twice: far ahead for L2, and then for L1
//     fma(a, b, c)                      a * b + c
//     max(a, b)                         b where either is NaN
//     sqrt(a)
//     load_halves(p), load_bfloats(p)   kLanes 16-bit floats
//     widen_halves(p), widen_bytes(p)   kLanes unsigned integers of 16 or 8 bits, as Words
//     low_halves(words)                 the F16 in the low half of each lane
//     store_halves(p, floats)
//     narrow(a, b, c, d)                the low bytes of four Ints, in order; each value fits a signed byte
//     lookup(table, w)                  as in quant/formats/format.h
//     gather(p, w)                      the word at each lane's index
//     hold(vector)                      pins a value in a register, and stops reordering across it
//
// and, treating each lane as a pair of int16,
//
//     Pairs                             a GCC vector of them
//     dot_pairs(u, s)                   (u0*s0 + u1*s1, u2*s2 + u3*s3) from unsigned bytes u and signed bytes s
//     add_pairs(a, b)                   wrapping
//     multiply_pairs(a, b)              wrapping
//     reduce_pairs(a, b)                a0*b0 + a1*b1, as one int32
//     pair_of_bytes(words, i, j)        signed bytes i and j
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backend/cpu/kernels/strip_product.h"
#include "base/view.h"
#include "quant/formats.h"

/// Loops over registers must unroll, or their arrays would live in memory. A sanitizer's checks rule that out anyway.
#if defined(__SANITIZE_ADDRESS__)
#define QUERN_UNROLL
#else
#define QUERN_UNROLL _Pragma("GCC unroll 64")
#endif

namespace quern::cpu {

/// A layer with the members of dot_sums.h. It needs none of those for pairs but `pair_of_bytes`.
template <class V>
concept HasDot = requires {
    &V::dot;
};

/// The vectors that hold one field of a strip.
template <class V>
constexpr int kStripVectors = kStripRows / V::kLanes;

/// Where a strip is one vector, a tile loads an input for each multiplication, and Intel's cores cannot keep that up.
/// There many tokens take two strips at once.
template <class V>
constexpr int kTwinStrips = kStripVectors<V> == 1 ? 2 : 1;

/// With a `count`, reads only that many lanes and zeroes the rest.
template <class Vector>
Vector load(const void* from, int count = sizeof(Vector) / 4) {
    Vector vector{};
    std::memcpy(&vector, from, count * sizeof(float));
    return vector;
}

template <class Vector>
void store(void* to, Vector vector, int count = sizeof(Vector) / 4) {
    std::memcpy(to, &vector, count * sizeof(float));
}

template <class Vector, class Scalar>
Vector splat(Scalar value) {
    return value - Vector{};  // x - 0 is x even for -0, so the compiler drops the subtraction
}

template <class To, class From>
To bits_as(From from) {
    return __builtin_bit_cast(To, from);
}

template <class V>
typename V::Ints lane_indices() {
    typename V::Ints indices{};
    QUERN_UNROLL
    for (int lane = 0; lane < V::kLanes; ++lane) indices[lane] = lane;
    return indices;
}

template <class V>
float sum_of_lanes(typename V::Floats vector) {
    float sum = 0;
    QUERN_UNROLL
    for (int lane = 0; lane < V::kLanes; ++lane) sum += vector[lane];
    return sum;
}

template <class V>
auto largest_lane(auto vector) {
    auto largest = vector[0];
    QUERN_UNROLL
    for (int lane = 1; lane < V::kLanes; ++lane) largest = largest > vector[lane] ? largest : vector[lane];
    return largest;
}

/// Stores `kCount` signed bytes. `values(v)` gives each vector of them as Ints.
template <class V, int kCount>
void store_bytes(void* to, auto values) {
    constexpr int kVectors = kCount / V::kLanes;
    QUERN_UNROLL
    for (int v = 0; v < kVectors; v += 4) {
        // Of only two vectors, the second half is a repeat, and is not stored.
        const auto bytes = V::narrow(values(v), values(v + 1), values((v + 2) % kVectors), values((v + 3) % kVectors));
        store(static_cast<std::byte*>(to) + v * V::kLanes, bytes, kVectors < 4 ? kCount / 4 : V::kLanes);
    }
}

/// Calls `visit(start, lanes)` over `count` values. A short last vector takes the same arithmetic as the others.
template <class V, class Visit>
void sweep(int count, Visit visit) {
    int start = 0;
    for (; start + V::kLanes <= count; start += V::kLanes) visit(start, V::kLanes);
    if (start < count) visit(start, count - start);
}

/// Calls `visit(start, size)` over `count` items in tiles of at most `kTile`, with `size` a compile-time constant.
template <int kTile, class Visit>
void for_each_tile(int count, Visit visit, int start = 0) {
    for (; start + kTile <= count; start += kTile) visit(start, std::integral_constant<int, kTile>{});
    if constexpr (kTile > 1) {
        // Each size is compiled, so the long ones go down in strides.
        if (start < count) for_each_tile<kTile - (kTile < 8 ? 1 : 4)>(count, visit, start);
    }
}

template <int kTile>
[[gnu::always_inline]] inline int count_tiles(int count) {
    int tiles = 0;
    for_each_tile<kTile>(count, [&](int, auto) { ++tiles; });
    return tiles;
}

/// Makes the compiler read through a pointer afresh. Left alone, it spills earlier reads to the stack to reuse them.
void forget(auto& value) { asm volatile("" : "+r"(value)); }

/// Calls `visit(i)` for each i under `kCount`, in a loop that is unrolled wholly or not at all.
template <bool kUnroll, int kCount, class Visit>
void repeat(Visit visit) {
    if constexpr (kUnroll) {
        QUERN_UNROLL
        for (int i = 0; i < kCount; ++i) visit(i);
    } else {
#pragma GCC unroll 1
        for (int i = 0; i < kCount; ++i) visit(i);
    }
}

/// The accumulators of a tile: vectors of rows, usually a strip's, for each of some tokens.
template <class V, int kTokens, int kVectors = kStripVectors<V>>
using Totals = typename V::Ints[kTokens][kVectors];

/// Calls `visit(token, v)` for each.
template <class V, int kTokens, int kVectors = kStripVectors<V>, class Visit>
void for_each_accumulator(Visit visit) {
    QUERN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) visit(token, v);
    }
}

/// A layer may have its own forms of all these.
template <class V>
using ByteOpsOf = std::conditional_t < requires {
    &V::byte_sums;
}
, V, format::ByteOps > ;

/// The `Block` of quant/formats/format.h for one vector of a strip's rows.
template <class V, format::Layout kLayout>
struct StripBlock {
    static constexpr size_t kBytes = size_t{kStripRows} * kLayout.bytes();

    const std::byte* bytes;
    int vector;
    const std::byte* strip = nullptr;  ///< Which starts with its rows' headers.

    auto word(int i) const { return load<typename V::Words>(field(2 * kLayout.halves() + 4 * i, 4)); }
    auto half(int i) const { return V::load_halves(field(2 * i, 2)); }
    auto bfloat(int i) const { return V::load_bfloats(field(2 * i, 2)); }
    auto half_bits(int i) const { return V::widen_halves(field(2 * i, 2)); }
    auto byte(int i) const { return V::widen_bytes(field(2 * kLayout.halves() + 4 * kLayout.words + i, 1)); }
    auto header() const { return StripBlock<V, kLayout.header()>{strip, vector}; }
    static auto as_float(typename V::Words words) { return bits_as<typename V::Floats>(words); }
    static auto low_half(typename V::Words words) { return V::low_halves(words); }
    static auto high_half(typename V::Words words) { return V::low_halves(words >> 16); }
    static auto pick_bytes(typename V::Words words, uint32_t order) { return ByteOpsOf<V>::pick_bytes(words, order); }
    static auto byte_sums(auto... words) { return ByteOpsOf<V>::byte_sums(words...); }
    static auto ternary_digits(typename V::Words bytes, uint32_t powers) {
        return ByteOpsOf<V>::ternary_digits(bytes, powers);
    }
    template <const format::ByteTable& kTable>
    static auto lookup(typename V::Words indices) {
        return V::lookup(kTable, indices);
    }

    const std::byte* field(int offset, int size) const {
        return bytes + offset * kStripRows + vector * V::kLanes * size;
    }
};

}  // namespace quern::cpu
