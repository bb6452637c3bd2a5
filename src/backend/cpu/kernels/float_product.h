// Products with strips of floats. Attention uses the same tile, since keys and values are stored as strips.
#pragma once

#include "backend/cpu/kernels/read_ahead.h"

namespace quern::cpu {

/// Tokens in a tile: 12 accumulators hide the latency of an FMA, and leave registers for its operands.
template <class V>
constexpr int kFloatTile = 12 / kStripVectors<V>;

enum class Into { Store, Add };

/// Sums strip[row][c] * x[token][c] over `columns` in order from zero, then puts that in sums[token][row].
template <class V, class Format, int kTokens, Into kInto>
void float_tile(const std::byte* strip, int columns, const float* x, size_t x_stride, View sums, auto& ahead) {
    using Floats = typename V::Floats;
    using Column = StripBlock<V, Format::kLayout>;
    constexpr int kVectors = kStripVectors<V>;
    constexpr int kStepColumns = 8;

    Floats totals[kTokens][kVectors] = {};
    const auto add_column = [&](int column) {
        Floats weights[kVectors];
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = Format::value(Column{strip + column * Column::kBytes, v});
        QUERN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
            const auto input = splat<Floats>(x[token * x_stride + column]);
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v) totals[token][v] = V::fma(weights[v], input, totals[token][v]);
        }
    };
    int column = 0;
    for (; column + kStepColumns <= columns; column += kStepColumns) {
        ahead.template step<kStepColumns * Column::kBytes>();
        constexpr int kUnrolled = kTokens > 2 ? 2 : 8;
        repeat<false, kStepColumns / kUnrolled>(
            [&](int run) { repeat<true, kUnrolled>([&](int i) { add_column(column + run * kUnrolled + i); }); });
    }
#pragma GCC unroll 1
    for (; column < columns; ++column) add_column(column);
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

template <class V, class Format, class Ahead>
[[gnu::flatten, gnu::noinline]] void multiply_float_panel(const std::byte* panel, int columns, const float* x,
                                                          int tokens, float* sums, Ahead& caller) {
    Ahead ahead = caller;  // a copy can stay in registers
    for_each_tile<kFloatTile<V>>(tokens, [&](int token, auto tile) {
        float_tile<V, Format, tile, Into::Add>(panel, columns, x + token * kPanelColumns, kPanelColumns,
                                               {sums + token * kStripRows, kStripRows}, ahead);
    });
    caller = ahead;
}

/// Converts a panel's columns to a strip of F32.
template <class V, class Format>
void widen_panel(const std::byte* panel, int columns, typename V::Floats (*widened)[kStripVectors<V>],
                 ReadAhead& ahead) {
    using Block = StripBlock<V, Format::kLayout>;
    constexpr int kWeights = Format::kLayout.weights;
    for (int column = 0; column < columns; column += kWeights, panel += Block::kBytes) {
        if constexpr (kWeights == 1) {
            if (column % 8 == 0) ahead.step<8 * Block::kBytes>();
            QUERN_UNROLL
            for (int v = 0; v < kStripVectors<V>; ++v) widened[column][v] = Format::value(Block{panel, v});
        } else {
#pragma GCC unroll 1
            for (int word = 0; word < kWeights / 4; ++word) {
                ahead.step<Block::kBytes / (kWeights / 4)>();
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

/// Zeroes the sums, then calls `multiply(panel, columns, x, sums)` for a panel of each strip in turn.
template <size_t kPanelBytes, class Multiply>
void for_each_float_panel(const StripProduct& product, Multiply multiply) {
    const size_t strip_sums = static_cast<size_t>(product.tokens) * kStripRows;
    std::memset(product.sums, 0, sizeof(float) * strip_sums * product.strips.size());
    for (int panel = 0, left = product.columns; left > 0; ++panel, left -= kPanelColumns) {
        for (size_t strip = 0; strip < product.strips.size(); ++strip) {
            multiply(product.strips[strip] + panel * kPanelBytes, left < kPanelColumns ? left : kPanelColumns,
                     product.activations + panel * product.panel_stride, product.sums + strip * strip_sums);
        }
    }
}

template <class V, class Format>
[[gnu::flatten]] void multiply_floats(const StripProduct& product) {
    constexpr int kWeights = Format::kLayout.weights;
    constexpr size_t kPanelBytes = kPanelColumns / kWeights * StripBlock<V, Format::kLayout>::kBytes;
    // Converting in each tile lets memory be read all the while. With many tiles, converting once is quicker.
    const int tiles = count_tiles<kFloatTile<V>>(product.tokens);
    const bool is_direct = kWeights == 1 && (tiles <= 3 || Format::kType == TensorType::F32);
    ReadAhead ahead(product.strips, 0, kPanelBytes, is_direct ? tiles : 1);
    for_each_float_panel<kPanelBytes>(product, [&](const std::byte* panel, int columns, const void* in, float* sums) {
        const auto* x = static_cast<const float*>(in);
        if constexpr (kWeights == 1) {
            if (is_direct) return multiply_float_panel<V, Format>(panel, columns, x, product.tokens, sums, ahead);
        }
        alignas(64) typename V::Floats widened[kPanelColumns][kStripVectors<V>];
        widen_panel<V, Format>(panel, columns, widened, ahead);
        NoReadAhead none;
        multiply_float_panel<V, format::F32>(reinterpret_cast<const std::byte*>(widened), columns, x, product.tokens,
                                             sums, none);
    });
}

}  // namespace quern::cpu
