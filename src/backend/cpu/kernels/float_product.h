// Products with strips of floats. Attention uses the same tile, since keys and values are stored as strips.
#pragma once

#include "backend/cpu/kernels/read_ahead.h"

namespace quern::cpu {

/// Tokens in a tile: 12 accumulators hide the latency of an FMA, and leave registers for its operands.
template <class V>
constexpr int kFloatTile = 12 / kStripVectors<V>;

enum class Into { Store, Add };

template <int kStrips>
using Strips = std::array<const std::byte*, kStrips>;

/// Sums strip[row][c] * x[token][c] over `columns` in order from zero, then puts that in sums[token][row]. The sums of
/// several strips are `strip_sums` floats apart.
template <class V, class Format, int kTokens, Into kInto, int kStrips = 1>
void float_tile(Strips<kStrips> strips, int columns, const float* x, size_t x_stride, View sums, auto& ahead,
                size_t strip_sums = 0) {
    using Floats = typename V::Floats;
    using Column = StripBlock<V, Format::kLayout>;
    constexpr int kInStrip = kStripVectors<V>;
    constexpr int kVectors = kStrips * kInStrip;
    constexpr int kStepColumns = 8;

    Floats totals[kTokens][kVectors] = {};
    const auto add_column = [&](int column) {
        Floats weights[kVectors];
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v)
            weights[v] = Format::value(Column{strips[v / kInStrip] + column * Column::kBytes, v % kInStrip});
        QUERN_UNROLL
        for (int token = 0; token < kTokens; ++token) {
            const auto input = splat<Floats>(x[token * x_stride + column]);
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v) totals[token][v] = V::fma(weights[v], input, totals[token][v]);
        }
    };
    int column = 0;
    for (; column + kStepColumns <= columns; column += kStepColumns) {
        ahead.template step<kStepColumns * kStrips * Column::kBytes>();
        constexpr int kUnrolled = kTokens * kStrips > 2 ? 2 : 8;
        repeat<false, kStepColumns / kUnrolled>(
            [&](int run) { repeat<true, kUnrolled>([&](int i) { add_column(column + run * kUnrolled + i); }); });
    }
#pragma GCC unroll 1
    for (; column < columns; ++column) add_column(column);
    QUERN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            float* sum = sums.row(token) + v / kInStrip * strip_sums + v % kInStrip * V::kLanes;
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

template <class V, class Format, int kStrips = 1, class Ahead>
[[gnu::flatten, gnu::noinline]] void multiply_float_panel(Strips<kStrips> panel, int columns, const float* x,
                                                          int tokens, float* sums, Ahead& caller) {
    Ahead ahead = caller;  // a copy can stay in registers
    for_each_tile<kFloatTile<V>>(tokens, [&](int token, auto tile) {
        float_tile<V, Format, tile, Into::Add, kStrips>(panel, columns, x + token * kPanelColumns, kPanelColumns,
                                                        {sums + token * kStripRows, kStripRows}, ahead,
                                                        size_t{kStripRows} * tokens);
    });
    caller = ahead;
}

/// Converts a panel's columns to F32.
template <class V, class Format>
void widen_panel(const std::byte* panel, int columns, typename V::Floats* widened, ReadAhead<V>& ahead) {
    using Block = StripBlock<V, Format::kLayout>;
    constexpr int kWeights = Format::kLayout.weights;
    constexpr size_t kStride = kStripVectors<V>;
    for (int column = 0; column < columns; column += kWeights, panel += Block::kBytes) {
        if constexpr (kWeights == 1) {
            if (column % 8 == 0) ahead.template step<8 * Block::kBytes>();
            QUERN_UNROLL
            for (int v = 0; v < kStripVectors<V>; ++v) widened[column * kStride + v] = Format::value(Block{panel, v});
        } else {
#pragma GCC unroll 1
            for (int word = 0; word < kWeights / 4; ++word) {
                ahead.template step<Block::kBytes / (kWeights / 4)>();
                QUERN_UNROLL
                for (int v = 0; v < kStripVectors<V>; ++v) {
                    QUERN_UNROLL
                    for (int i = 0; i < 4; ++i)
                        widened[(column + 4 * word + i) * kStride + v] = Format::value(Block{panel, v}, 4 * word + i);
                }
            }
        }
    }
}

/// Zeroes the sums, then calls `multiply(strips, offset, columns, x, sums)` for a panel of each `kStrips` strips in
/// turn. The panel is `offset` bytes into each.
template <size_t kPanelBytes, int kStrips = 1, class Multiply>
void for_each_float_panel(const StripProduct& product, Multiply multiply) {
    const size_t strip_sums = static_cast<size_t>(product.tokens) * kStripRows;
    std::memset(product.sums, 0, sizeof(float) * strip_sums * product.strips.size());
    for (int panel = 0, left = product.columns; left > 0; ++panel, left -= kPanelColumns) {
        for (size_t strip = 0; strip < product.strips.size(); strip += kStrips) {
            multiply(&product.strips[strip], panel * kPanelBytes, left < kPanelColumns ? left : kPanelColumns,
                     product.activations + panel * product.panel_stride, product.sums + strip * strip_sums);
        }
    }
}

template <class V, class Format>
constexpr size_t kFloatPanelBytes = kPanelColumns / Format::kLayout.weights* StripBlock<V, Format::kLayout>::kBytes;

template <class V, class Format, int kStrips>
void multiply_widened(const StripProduct& product) {
    constexpr size_t kPanelBytes = kFloatPanelBytes<V, Format>;
    ReadAhead<V> ahead(product.strips, 0, kPanelBytes);
    for_each_float_panel<kPanelBytes, kStrips>(
        product, [&](const std::byte* const* strips, size_t offset, int columns, const void* x, float* sums) {
            alignas(64) typename V::Floats widened[kStrips][kPanelColumns * kStripVectors<V>];
            Strips<kStrips> panel;
            NoReadAhead none;
            for (int strip = 0; strip < kStrips; ++strip) {
                widen_panel<V, Format>(strips[strip] + offset, columns, widened[strip], ahead);
                panel[strip] = reinterpret_cast<const std::byte*>(widened[strip]);
            }
            multiply_float_panel<V, format::F32, kStrips>(panel, columns, static_cast<const float*>(x), product.tokens,
                                                          sums, none);
        });
}

/// A band's panels would not fit L1 together, so a lone token reads its strips side by side instead of in turns.
template <class V, class Format>
void multiply_band(const StripProduct& product) {
    ReadAhead<V> ahead(product.strips, 0, 0);
    for_each_float_panel<kFloatPanelBytes<V, Format>, kBandStrips>(
        product, [&](const std::byte* const* strips, size_t offset, int columns, const void* x, float* sums) {
            Strips<kBandStrips> panel;
            repeat<true, kBandStrips>([&](int strip) { panel[strip] = strips[strip] + offset; });
            float_tile<V, Format, 1, Into::Add, kBandStrips>(panel, columns, static_cast<const float*>(x), 0,
                                                             {sums, kStripRows}, ahead, kStripRows);
        });
}

template <class V, class Format>
[[gnu::flatten]] void multiply_floats(const StripProduct& product) {
    // Converting in each tile lets memory be read all the while. With many tiles, converting once is quicker.
    const int tiles = count_tiles<kFloatTile<V>>(product.tokens);
    if constexpr (kTwinStrips<V> == 2) {
        if (tiles > 3 && product.strips.size() % 2 == 0) return multiply_widened<V, Format, kTwinStrips<V>>(product);
    }
    if constexpr (Format::kLayout.weights == 1) {
        if (product.tokens == 1 && product.strips.size() == kBandStrips) return multiply_band<V, Format>(product);
        if (tiles <= 3 || Format::kType == TensorType::F32) {
            ReadAhead<V> ahead(product.strips, 0, kFloatPanelBytes<V, Format>, tiles);
            return for_each_float_panel<kFloatPanelBytes<V, Format>>(
                product, [&](const std::byte* const* strip, size_t offset, int columns, const void* x, float* sums) {
                    multiply_float_panel<V, Format>({*strip + offset}, columns, static_cast<const float*>(x),
                                                    product.tokens, sums, ahead);
                });
        }
    }
    multiply_widened<V, Format, 1>(product);
}

}  // namespace quern::cpu
