// Integer sums for a processor that multiplies 2-by-8 matrices of signed bytes, as Arm's i8mm does. Its layer has four
// lanes, and beside the members of dot_sums.h provides
//
//     add_matrix_product(sums, a, b)    sums + (a0.b0, a0.b1, a1.b0, a1.b1), where a0 and a1 are the halves of a
//     zip_words(a, b, half)             the two words of that half of each, by turns
//     zip_halves(a, b, half)            that half of a, then that of b
//     subtract_bytes(a, byte)
//
// So a vector of sums is two tokens by two rows, until a part of a block is done.
#pragma once

#include "backend/cpu/kernels/dot_sums.h"

namespace quern::cpu {

/// A block with its zero point taken off. `half` selects two of a vector's four rows.
template <class V, format::Coding kCoding>
class MatrixBlock {
public:
    static constexpr bool kUnroll = false;

    [[gnu::flatten, gnu::noinline]] void convert(const UnpackedBlock<V, kCoding>& block) {
        source_ = &block;
        repeat<false, kCoding.weights / 8>([&](int eight) {
            for_each_half([&](int v, int half) {
                const auto codes = V::zip_words(block.codes(2 * eight, v), block.codes(2 * eight + 1, v), half);
                levels_[eight][v][half] = V::subtract_bytes(codes, kCoding.zero);
            });
        });
        if constexpr (kCoding.has_scales()) {
            repeat<false, kCoding.groups()>([&](int group) {
                for_each_half([&](int v, int half) {
                    const auto scale = bits_as<typename V::Ints>(block.scale(group, v)) >> 16;
                    scales_[group][v][half] = V::zip_halves(scale, scale, half);
                });
            });
        }
    }

    auto step(int part, int v) const { return source_->step(part, v); }
    auto min_step(int v) const { return source_->min_step(v); }
    auto mins(int i, int v) const { return source_->mins(i, v); }
    /// Eight columns of two rows.
    auto levels(int eight, int v, int half) const { return levels_[eight][v][half]; }
    auto scales(int group, int v, int half) const { return scales_[group][v][half]; }

    static void for_each_half(auto visit) {
        repeat<true, 2 * kStripVectors<V>>([&](int i) { visit(i / 2, i % 2); });
    }

private:
    const UnpackedBlock<V, kCoding>* source_;
    typename V::Words levels_[kCoding.weights / 8][kStripVectors<V>][2];
    typename V::Ints scales_[kCoding.groups()][kStripVectors<V>][2];
};

/// quantized_product.h says what the members are for.
template <class V, format::Coding kCoding>
class MatrixSums {
    using Ints = typename V::Ints;
    static constexpr int kEights = Groups<kCoding>::kWords / 2;  // of columns, in a group

public:
    static constexpr int kTile = 4;
    using Panel = DotPanelFor<V, kCoding, 8 * kEights, 0>;
    using Unpacked = MatrixBlock<V, kCoding>;

    template <int kTokens>
    static void sum_part(const Unpacked& weights, const Panel* x, int block, int part, Totals<V, kTokens>& totals) {
        constexpr int kPairs = (kTokens + 1) / 2;
        Ints squares[kStripVectors<V>][2][kPairs] = {};
        repeat<false, Groups<kCoding>::kInPart>([&](int i) {
            const int group = part * Groups<kCoding>::kInPart + i;
            Ints inputs[kEights][kPairs];
            repeat<true, kPairs>([&](int pair) {
                // An odd token pairs with itself.
                const auto sixteen = [&](int token, int eight) {
                    return load<Ints>(x[std::min(token, kTokens - 1)].codes + block * kCoding.weights / 4 +
                                      2 * kEights * group + eight / 2 * 4);
                };
                repeat<true, kEights>([&](int eight) {
                    inputs[eight][pair] =
                        V::zip_halves(sixteen(2 * pair, eight), sixteen(2 * pair + 1, eight), eight % 2);
                });
            });
            Unpacked::for_each_half(
                [&](int v, int half) { add_group(weights, group, v, half, inputs, squares[v][half]); });
        });
        for_each_accumulator<V, kTokens>([&](int token, int v) {
            totals[token][v] = V::zip_halves(squares[v][0][token / 2], squares[v][1][token / 2], token % 2);
        });
    }

private:
    template <int kPairs>
    static void add_group(const Unpacked& weights, int group, int v, int half, const Ints (&inputs)[kEights][kPairs],
                          Ints (&totals)[kPairs]) {
        Ints unscaled[kPairs] = {};
        Ints* sums = kCoding.has_scales() ? unscaled : totals;
        repeat<true, kEights>([&](int eight) {
            const auto levels = weights.levels(kEights * group + eight, v, half);
            repeat<true, kPairs>(
                [&](int pair) { sums[pair] = V::add_matrix_product(sums[pair], inputs[eight][pair], levels); });
        });
        if constexpr (kCoding.has_scales())
            repeat<true, kPairs>([&](int pair) { totals[pair] += unscaled[pair] * weights.scales(group, v, half); });
    }
};

}  // namespace quern::cpu
