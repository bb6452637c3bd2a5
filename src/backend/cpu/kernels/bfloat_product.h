// Products of BF16 weights with activations that are rounded to BF16, for a processor that multiplies those at twice
// the rate of F32. Its layer holds a whole strip in a vector, and provides
//
//     narrow_halves(words)                    the low 16 bits of each lane, end to end
//     zip_halves(p)                           two runs of kLanes 16-bit fields, as a pair in each lane
//     add_bfloat_products(sums, pairs, x)     sums + both products of each lane's pair with the pair x
#pragma once

#include "backend/cpu/kernels/float_product.h"

namespace quern::cpu {

constexpr int kPanelPairs = kPanelColumns / 2;

/// To nearest, with ties to even. A lone last column is paired with zero.
template <class V>
[[gnu::flatten]] void round_to_bfloats(const float* x, int columns, std::byte* activations, size_t panel_stride) {
    for (int start = 0; start < columns; start += kPanelColumns, activations += panel_stride) {
        const int count = columns - start < kPanelColumns ? columns - start : kPanelColumns;
        sweep<V>(count, [&](int column, int lanes) {
            const auto bits = load<typename V::Words>(x + start + column, lanes);
            const auto is_nan = (bits & INT32_MAX) > 0x7F800000U;
            const typename V::Words rounded = is_nan ? bits | 0x00400000U : bits + 0x7FFFU + (bits >> 16 & 1U);
            store(activations + sizeof(uint16_t) * column, V::narrow_halves(rounded >> 16));
        });
    }
}

/// Sums a panel's columns in order from zero, then adds that to sums[token][row].
template <class V, int kTokens>
[[gnu::flatten, gnu::noinline]] void bfloat_tile(const std::byte* panel, int columns, const uint32_t* x, float* sums,
                                                 ReadAhead<V>& caller) {
    constexpr size_t kPairBytes = sizeof(uint32_t) * kStripRows;
    constexpr int kStepPairs = 4;
    ReadAhead<V> ahead = caller;  // a copy can stay in registers
    typename V::Floats totals[kTokens] = {};
    const auto add = [&](typename V::Words weights, const uint32_t* inputs) {
        repeat<true, kTokens>([&](int token) {
            totals[token] = V::add_bfloat_products(totals[token], weights, inputs[token * kPanelPairs]);
        });
    };
    for (; columns >= 2 * kStepPairs; columns -= 2 * kStepPairs, panel += kStepPairs * kPairBytes, x += kStepPairs) {
        ahead.template step<kStepPairs * kPairBytes>();
        repeat<true, kStepPairs>([&](int i) { add(V::zip_halves(panel + i * kPairBytes), x + i); });
    }
#pragma GCC unroll 1
    for (; columns > 0; columns -= 2, panel += kPairBytes, ++x)
        add(columns > 1 ? V::zip_halves(panel) : V::widen_halves(panel), x);
    repeat<true, kTokens>([&](int token) {
        store(sums + token * kStripRows, load<typename V::Floats>(sums + token * kStripRows) + totals[token]);
    });
    caller = ahead;
}

template <class V>
[[gnu::flatten]] void multiply_bfloats(const StripProduct& product) {
    static_assert(kStripVectors<V> == 1);
    constexpr size_t kPanelBytes = sizeof(uint32_t) * kPanelPairs * kStripRows;
    ReadAhead<V> ahead(product.strips, 0, kPanelBytes, count_tiles<kFloatTile<V>>(product.tokens));
    for_each_float_panel<kPanelBytes>(
        product, [&](const std::byte* const* strip, size_t offset, int columns, const void* x, float* sums) {
            for_each_tile<kFloatTile<V>>(product.tokens, [&](int token, auto tile) {
                bfloat_tile<V, tile>(*strip + offset, columns, static_cast<const uint32_t*>(x) + token * kPanelPairs,
                                     sums + token * kStripRows, ahead);
            });
        });
}

template <class V>
constexpr ProductKernel kBfloatKernel{round_to_bfloats<V>, sizeof(uint32_t) * kPanelPairs, multiply_bfloats<V>};

}  // namespace quern::cpu
