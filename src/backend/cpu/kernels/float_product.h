// Products with strips of floats. Attention uses the same tile, since keys and values are stored as strips.
#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// Tokens in a tile: 12 accumulators hide the latency of an FMA, and leave registers for its operands.
template <class V>
constexpr int kFloatTile = 12 / kStripVectors<V>;

enum class Into { Store, Add };
enum class Source { Cache, Memory };

/// Sums strip[row][c] * x[token][c] over `columns` in order from zero, then puts that in sums[token][row].
template <class V, class Format, int kTokens, Into kInto, Source kSource = Source::Cache>
void float_tile(const std::byte* strip, int columns, const float* x, size_t x_stride, View sums) {
    using Floats = typename V::Floats;
    using Column = StripBlock<V, Format::kLayout>;
    constexpr int kVectors = kStripVectors<V>;

    Floats totals[kTokens][kVectors] = {};
#pragma GCC unroll 2
    for (int column = 0; column < columns; ++column, strip += Column::kBytes) {
        if constexpr (kSource == Source::Memory) prefetch_ahead(strip, Column::kBytes);
        Floats weights[kVectors];
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = Format::value(Column{strip, v});
        QUERN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
            const auto input = splat<Floats>(x[token * x_stride + column]);
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v) totals[token][v] = V::fma(weights[v], input, totals[token][v]);
        }
    }
    QUERN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            float* sum = sums.row(token) + v * V::kLanes;
            store(sum, kInto == Into::Add ? load<Floats>(sum) + totals[token][v] : totals[token][v]);
        }
    }
}

template <class V>
[[gnu::flatten]] void copy_activations(const float* x, int columns, std::byte* activations, size_t panel_stride) {
    for (int start = 0; start < columns; start += kPanelColumns, activations += panel_stride) {
        const int count = columns - start < kPanelColumns ? columns - start : kPanelColumns;
        std::memcpy(activations, x + start, count * sizeof(float));
    }
}

template <class V, class Format, Source kSource>
[[gnu::flatten, gnu::noinline]] void multiply_float_panel(const std::byte* panel, int columns, const float* x,
                                                          int tokens, float* sums) {
    for_each_tile<kFloatTile<V>>(tokens, [&](int token, auto tile) {
        float_tile<V, Format, tile, Into::Add, kSource>(panel, columns, x + token * kPanelColumns, kPanelColumns,
                                                        {sums + token * kStripRows, kStripRows});
    });
}

/// Converts a panel's columns to a strip of F32.
template <class V, class Format>
void widen_panel(const std::byte* panel, int columns, typename V::Floats (*widened)[kStripVectors<V>]) {
    using Block = StripBlock<V, Format::kLayout>;
    constexpr int kWeights = Format::kLayout.weights;
    for (int column = 0; column < columns; column += kWeights, panel += Block::kBytes) {
        if constexpr (kWeights == 1) {
            prefetch_ahead(panel, Block::kBytes);
            QUERN_UNROLL
            for (int v = 0; v < kStripVectors<V>; ++v) widened[column][v] = Format::value(Block{panel, v});
        } else {
#pragma GCC unroll 1
            for (int word = 0; word < kWeights / 4; ++word) {
                prefetch_ahead(panel + word * 4 * kStripRows, 4 * kStripRows);
                QUERN_UNROLL
                for (int v = 0; v < kStripVectors<V>; ++v) {
                    QUERN_UNROLL
                    for (int i = 0; i < 4; ++i)
                        widened[column + 4 * word + i][v] = Format::value(Block{panel, v}, 4 * word + i);
                }
            }
        }
    }
}

template <class V, class Format>
[[gnu::flatten]] void multiply_floats(const StripProduct& product) {
    constexpr int kWeights = Format::kLayout.weights;
    const std::byte* activations = product.activations;
    std::memset(product.sums, 0, sizeof(float) * product.tokens * kStripRows);
    for (int start = 0; start < product.columns; start += kPanelColumns, activations += product.panel_stride) {
        const int columns = product.columns - start < kPanelColumns ? product.columns - start : kPanelColumns;
        const std::byte* panel = product.strip + start / kWeights * StripBlock<V, Format::kLayout>::kBytes;
        const auto* x = reinterpret_cast<const float*>(activations);
        if constexpr (kWeights == 1) {
            // With more tiles than this, converting once beats converting in each.
            if (product.tokens <= 2 * kFloatTile<V>) {
                multiply_float_panel<V, Format, Source::Memory>(panel, columns, x, product.tokens, product.sums);
                continue;
            }
        }
        alignas(64) typename V::Floats widened[kPanelColumns][kStripVectors<V>];
        widen_panel<V, Format>(panel, columns, widened);
        multiply_float_panel<V, format::F32, Source::Cache>(reinterpret_cast<const std::byte*>(widened), columns, x,
                                                            product.tokens, product.sums);
    }
}

}  // namespace quern::cpu
