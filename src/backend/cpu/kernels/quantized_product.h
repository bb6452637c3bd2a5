// Products with quantized strips, written once for every format and every way of summing.
//
// A block's products are summed exactly, in integers, and only then become floats. So the result has the same bits
// however those sums are taken. A way of taking them, `Sums`, provides
//
//     kTile                                        the most tokens that it takes at once
//     Panel                                        its form of activations, as in quantize_activations.h
//     Unpacked                                     its form of a block: an UnpackedBlock, or what can `convert` one
//     sum_part(weights, x, block, part, totals)    totals[token][v] = the sum of scale * (code - zero) * activation
//
// where `totals` starts as zeros, and `block` is the block's index in the panel. For a coding with mins, a `Panel` has
// each group's sum of activations in `sums`, and two of them in `pair(i)`; or it multiplies the mins itself, in
// `times_mins(weights, v)`.
#pragma once

#include "backend/cpu/kernels/weight_blocks.h"

namespace quern::cpu {

/// The sum over a block's groups of min * (the group's activations).
template <class V, format::Coding kCoding>
typename V::Ints sum_mins(const auto& weights, const auto& x, int block, int v) {
    typename V::Ints total{};
    if constexpr (kCoding.has_scales() && HasDot<V>) {
        total = x.times_mins(weights, v);
    } else if constexpr (kCoding.has_scales()) {
        constexpr int kPairs = kCoding.groups() / 2;
        QUERN_UNROLL
        for (int i = 0; i < kPairs; ++i)
            total += V::reduce_pairs(weights.mins(i, v), splat<typename V::Words>(x.pair(block * kPairs + i)));
    } else {
        total += x.sums[block];
    }
    return total;
}

/// What a part's integer total comes to, in units of the activations' step.
template <class V, format::Coding kCoding>
typename V::Floats part_product(const auto& weights, const auto& x, int block, int part, int v,
                                typename V::Ints total) {
    using Floats = typename V::Floats;
    const Floats product = __builtin_convertvector(total, Floats) * weights.step(part, v);
    if constexpr (kCoding.has_mins) {
        const auto mins = sum_mins<V, kCoding>(weights, x, block, v);
        return V::fma(__builtin_convertvector(mins, Floats), weights.min_step(v), product);
    }
    return product;
}

/// Adds a block's products to sums[token][row].
template <class V, format::Coding kCoding, class Sums, int kTokens, class Block>
void multiply_block(Block& weights, const typename Sums::Panel* x, int block, float* sums) {
    using Floats = typename V::Floats;
    repeat<std::remove_const_t<Block>::kUnroll, Groups<kCoding>::kParts>([&](int part) {
        if constexpr (kTokens > 2) forget(sums);  // too many to stay in registers from block to block
        Totals<V, kTokens> totals = {};
        Sums::template sum_part<kTokens>(weights, x, block, part, totals);
        for_each_accumulator<V, kTokens>([&](int token, int v) {
            const Floats product = part_product<V, kCoding>(weights, x[token], block, part, v, totals[token][v]);
            float* sum = sums + token * kStripRows + v * V::kLanes;
            store(sum, V::fma(product, splat<Floats>(x[token].steps[block]), load<Floats>(sum)));
        });
    });
}

template <class V, format::Coding kCoding, class Sums>
[[gnu::flatten, gnu::noinline]] void multiply_unpacked(const typename Sums::Unpacked* panel, int blocks,
                                                       const typename Sums::Panel* x, int tokens, float* sums) {
    for_each_tile<Sums::kTile>(tokens, [&](int token, auto tile) {
        for (int block = 0; block < blocks; ++block)
            multiply_block<V, kCoding, Sums, tile>(panel[block], x + token, block, sums + token * kStripRows);
    });
}

/// Calls `multiply(packed, blocks, x, sums)` for a panel of each strip in turn. That reads it `passes` times.
template <class V, class Format, class Panel, class Multiply>
void for_each_panel(const StripProduct& product, int passes, Multiply multiply) {
    constexpr int kPanelBlocks = kPanelColumns / Format::kCoding.weights;
    constexpr size_t kPanelBytes = kPanelBlocks * PackedBlock<V, Format>::Rows::kBytes;
    const size_t strip_sums = static_cast<size_t>(product.tokens) * kStripRows;
    std::memset(product.sums, 0, sizeof(float) * strip_sums * product.strips.size());

    size_t offset = kStripRows * Format::kLayout.header_bytes;
    PackedBlock<V, Format> packed{nullptr, nullptr, ReadAhead<V>(product.strips, offset, kPanelBytes, passes)};
    const std::byte* activations = product.activations;
    for (int left = product.columns / Format::kCoding.weights; left > 0; left -= kPanelBlocks) {
        float* sums = product.sums;
        for (const std::byte* strip : product.strips) {
            packed.strip = strip;
            packed.bytes = strip + offset;
            multiply(packed, left < kPanelBlocks ? left : kPanelBlocks, reinterpret_cast<const Panel*>(activations),
                     sums);
            sums += strip_sums;
        }
        offset += kPanelBytes;
        activations += product.panel_stride;
    }
}

/// This is long, so all of a format's kernels share one copy.
template <class V, class Format>
[[gnu::flatten, gnu::noinline]] void unpack_panel(PackedBlock<V, Format>& caller, int blocks,
                                                  UnpackedBlock<V, Format::kCoding>* panel) {
    PackedBlock<V, Format> packed = caller;  // a copy can stay in registers
    for (int block = 0; block < blocks; ++block, packed.next()) panel[block].unpack(packed);
    caller.ahead = packed.ahead;
}

/// Reading the packed blocks for each tile of tokens keeps memory busy all the while, which unpacking them first does
/// not. Each size of tile adds seconds to the build, so only the most used formats have one for more than a token.
struct DirectLimits {
    int tile;
    int tokens;
};

template <class V, class Format>
constexpr DirectLimits kDirect = []() -> DirectLimits {
    using enum TensorType;
    if (!PackedBlock<V, Format>::kUnroll) return {0, 0};
    constexpr TensorType kType = Format::kType;
    if (kType != Q4_0 && kType != Q8_0 && kType != Q4_K && kType != Q5_K && kType != Q6_K && kType != IQ4_XS)
        return {1, 1};
    return kStripVectors<V> == 1 ? DirectLimits{8, 32} : DirectLimits{2, 2};
}();

template <class V, class Format, class Sums, int kTokens>
[[gnu::flatten, gnu::noinline]] void multiply_packed(PackedBlock<V, Format>& caller, int blocks,
                                                     const typename Sums::Panel* x, float* sums) {
    PackedBlock<V, Format> packed = caller;  // a copy can stay in registers
    for (int block = 0; block < blocks; ++block, packed.next())
        multiply_block<V, Format::kCoding, Sums, kTokens>(packed, x, block, sums);
    caller.ahead = packed.ahead;
}

/// A few tokens may read the packed blocks directly. More share a panel that was unpacked.
template <class V, class Format, class Sums>
[[gnu::flatten]] void multiply_quantized(const StripProduct& product) {
    using Panel = typename Sums::Panel;
    constexpr format::Coding kCoding = Format::kCoding;
    constexpr int kPanelBlocks = kPanelColumns / kCoding.weights;
    constexpr bool kReadsCodes = std::is_same_v<typename Sums::Unpacked, UnpackedBlock<V, kCoding>>;

    if constexpr (constexpr int kTile = kDirect<V, Format>.tile; kReadsCodes && kTile > 0) {
        const auto multiply = [&](auto& packed, int blocks, const Panel* x, float* sums) {
            for_each_tile<kTile>(product.tokens, [&](int token, auto tile) {
                multiply_packed<V, Format, Sums, tile>(packed, blocks, x + token, sums + token * kStripRows);
            });
        };
        if (product.tokens <= kDirect<V, Format>.tokens)
            return for_each_panel<V, Format, Panel>(product, count_tiles<kTile>(product.tokens), multiply);
    }
    for_each_panel<V, Format, Panel>(product, 1, [&](auto& packed, int blocks, const Panel* x, float* sums) {
        UnpackedBlock<V, kCoding> panel[kPanelBlocks];
        unpack_panel(packed, blocks, panel);
        if constexpr (kReadsCodes) {
            multiply_unpacked<V, kCoding, Sums>(panel, blocks, x, product.tokens, sums);
        } else {
            typename Sums::Unpacked converted[kPanelBlocks];
            for (int block = 0; block < blocks; ++block) converted[block].convert(panel[block]);
            multiply_unpacked<V, kCoding, Sums>(converted, blocks, x, product.tokens, sums);
        }
    });
}

}  // namespace quern::cpu
