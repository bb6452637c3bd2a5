// Integer sums of 8-bit codes with many tokens, for a processor that has no instruction to add up their products.
//
// Winograd's inner product takes one multiplication for two terms:
//
//     w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1
//
// The last two terms belong to a row alone and to a token alone. The factors are int16, so the weights can have their
// zero point and scale applied when they are unpacked. The sum may wrap on the way, and still ends exact.
#pragma once

#include "backend/cpu/kernels/weight_blocks.h"

namespace quern::cpu {

template <class V, int kBlockSize>
struct WinogradPanel {
    static constexpr int kBlock = kBlockSize;

    /// For each four activations, the first and third as a pair of int16, then the second and fourth.
    uint32_t pairs[2][kPanelColumns / 4];
    float steps[kPanelColumns / kBlock];
    uint32_t own_terms[kPanelColumns / kBlock];

    void put(int block, const uint32_t* codes) {
        using Words = typename V::Words;
        typename V::Ints terms{};
        sweep<V>(kBlock / 4, [&](int word, int lanes) {
            const auto four = load<Words>(codes + word, lanes);
            const Words even = V::pair_of_bytes(four, 0, 2);
            const Words odd = V::pair_of_bytes(four, 1, 3);
            store(&pairs[0][block * kBlock / 4 + word], even, lanes);
            store(&pairs[1][block * kBlock / 4 + word], odd, lanes);
            terms -= V::reduce_pairs(even, odd);
        });
        own_terms[block] = 0;
        for (int lane = 0; lane < V::kLanes; ++lane) own_terms[block] += terms[lane];
    }
};

/// A block's weights in units of its step, paired as the activations are.
template <class V, format::Coding kCoding>
class WinogradBlock {
public:
    using Words = typename V::Words;
    static constexpr bool kUnroll = false;

    [[gnu::flatten, gnu::noinline]] void convert(const UnpackedBlock<V, kCoding>& block) {
        const auto less_zero = splat<Words>(static_cast<uint16_t>(-kCoding.zero) * 0x00010001U);
        repeat<false, kStripVectors<V>>([&](int v) {
            Words terms{};
#pragma GCC unroll 4
            for (int word = 0; word < kCoding.weights / 4; ++word) {
                const auto widen = [&](Words bytes) {
                    const Words levels = V::add_pairs(bytes & 0x00FF00FFU, less_zero);
                    if constexpr (!kCoding.has_scales()) return levels;
                    return V::multiply_pairs(levels, block.scale(word / Groups<kCoding>::kWords, v));
                };
                const Words even = widen(block.codes(word, v));
                const Words odd = widen(block.codes(word, v) >> 8);
                pairs_[word][0][v] = even;
                pairs_[word][1][v] = odd;
                terms -= bits_as<Words>(V::reduce_pairs(even, odd));
            }
            own_terms_[v] = terms;
            steps_[v] = block.step(0, v);
        });
    }

    auto step(int /*part*/, int v) const { return steps_[v]; }
    Words pairs(int word, int which, int v) const { return pairs_[word][which][v]; }
    Words own_terms(int v) const { return own_terms_[v]; }

private:
    static_assert(Groups<kCoding>::kParts == 1 && !kCoding.has_mins);

    Words pairs_[kCoding.weights / 4][2][kStripVectors<V>];
    Words own_terms_[kStripVectors<V>];
    typename V::Floats steps_[kStripVectors<V>];
};

/// quantized_product.h says what the members are for.
template <class V, format::Coding kCoding>
struct WinogradSums {
    static constexpr int kTile = 8 / kStripVectors<V>;
    using Panel = WinogradPanel<V, kCoding.weights>;
    using Unpacked = WinogradBlock<V, kCoding>;

    template <int kTokens>
    static void sum_part(const Unpacked& weights, const Panel* x, int block, int /*part*/, Totals<V, kTokens>& totals) {
        using Words = typename V::Words;
        constexpr int kWords = kCoding.weights / 4;
        Words sums[kTokens][kStripVectors<V>];
        for_each_accumulator<V, kTokens>(
            [&](int token, int v) { sums[token][v] = weights.own_terms(v) + x[token].own_terms[block]; });
        repeat<false, Groups<kCoding>::kCount>([&](int group) {
            repeat<true, Groups<kCoding>::kWords>([&](int i) {
                const int word = group * Groups<kCoding>::kWords + i;
                for_each_accumulator<V, kTokens>([&](int token, int v) {
                    const auto crossed = [&](int which) {
                        return V::add_pairs(weights.pairs(word, which, v),
                                            splat<Words>(x[token].pairs[1 - which][block * kWords + word]));
                    };
                    sums[token][v] += bits_as<Words>(V::reduce_pairs(crossed(0), crossed(1)));
                    V::hold(sums[token][v]);
                });
            });
        });
        for_each_accumulator<V, kTokens>(
            [&](int token, int v) { totals[token][v] = bits_as<typename V::Ints>(sums[token][v]); });
    }
};

}  // namespace quern::cpu
