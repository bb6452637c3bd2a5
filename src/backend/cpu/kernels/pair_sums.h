// Integer sums for a processor that multiplies bytes only into pairs of int16.
//
// Products add up in those pairs over a run of words, and only then are widened and scaled, which is what makes the
// kernel fast. A run must not overflow, so for 8-bit codes each activation is split in two planes, 16 * high + low. A
// code's zero point costs nothing per weight: a run's pairs start from a seed, -zero times the activations that each
// will meet.
#pragma once

#include <algorithm>
#include <bit>

#include "backend/cpu/kernels/weight_blocks.h"

namespace quern::cpu {

/// `kZero` is the zero point in units of the first plane. A sum covers `kSummed` activations.
template <class V, int kBlockSize, int kSummed, int kZero, int kPlanes>
struct PairPanel {
    static constexpr int kBlock = kBlockSize;
    static constexpr int kSums = kPanelColumns / kSummed;

    uint32_t codes[kPlanes][kPanelColumns / 4];  ///< Signed bytes.
    float steps[kPanelColumns / kBlock];
    /// With a zero point, each run's seed as a pair. Without one, each group's sum, which the mins multiply.
    int16_t sums[kZero > 0 ? 2 * kSums : kSums];

    uint32_t pair(int i) const { return load<uint32_t>(&sums[2 * i]); }

    void put(int block, const uint32_t* block_codes) {
        put_planes(block * kBlock / 4, block_codes);
        int16_t pairs[kBlock / 4][2];
        sweep<V>(kBlock / 4, [&](int word, int lanes) {
            using Words = typename V::Words;
            store(pairs[word], V::dot_pairs(splat<Words>(format::each_byte(1)), load<Words>(block_codes + word, lanes)),
                  lanes);
        });
        for (int sum = 0; sum < kBlock / kSummed; ++sum) {
            int first = 0;
            int second = 0;
            QUERN_UNROLL
            for (int word = sum * kSummed / 4; word < (sum + 1) * kSummed / 4; ++word) {
                first += pairs[word][0];
                second += pairs[word][1];
            }
            const int index = block * kBlock / kSummed + sum;
            if constexpr (kZero > 0) {
                sums[2 * index] = static_cast<int16_t>(-kZero * first);
                sums[2 * index + 1] = static_cast<int16_t>(-kZero * second);
            } else {
                sums[index] = static_cast<int16_t>(first + second);
            }
        }
    }

private:
    void put_planes(int first_word, const uint32_t* block_codes) {
        if constexpr (kPlanes == 1) {
            std::memcpy(&codes[0][first_word], block_codes, kBlock);
        } else {
            const auto* whole = reinterpret_cast<const int8_t*>(block_codes);
            auto* high = reinterpret_cast<int8_t*>(&codes[0][first_word]);
            auto* low = reinterpret_cast<int8_t*>(&codes[1][first_word]);
            for (int i = 0; i < kBlock; ++i) {
                high[i] = static_cast<int8_t>((whole[i] + 8) >> 4);
                low[i] = static_cast<int8_t>(whole[i] - 16 * high[i]);
            }
        }
    }
};

/// quantized_product.h says what the members are for.
template <class V, format::Coding kCoding>
class PairSums {
    static constexpr int kPlanes = kCoding.bits > 7 ? 2 : 1;
    static constexpr int kZero = kPlanes == 2 ? kCoding.zero / 16 : kCoding.zero;
    static constexpr int kLargestProduct =
        kPlanes == 2 ? 255 * 8 : 127 * std::max(kZero, (1 << kCoding.bits) - 1 - kZero);
    static constexpr int kGroupWords = Groups<kCoding>::kWords;
    static constexpr int kRunWords = std::min<int>(kGroupWords, std::bit_floor(INT16_MAX / (2U * kLargestProduct)));

public:
    /// Eight accumulators leave registers for the codes, the activations and a product.
    static constexpr int kTile = 8 / kPlanes / kStripVectors<V>;
    using Panel = PairPanel<V, kCoding.weights, 4 * (kZero > 0 ? kRunWords : kGroupWords), kZero, kPlanes>;
    using Unpacked = UnpackedBlock<V, kCoding>;

    template <int kTokens, class Block>
    static void sum_part(Block& weights, const Panel* x, int block, int part, Totals<V, kTokens>& totals) {
        constexpr int kGroups = Groups<kCoding>::kInPart;
        repeat<Block::kUnroll, kGroups>([&](int i) {
            weights.begin_group();
            QUERN_UNROLL
            for (int run = 0; run < kGroupWords / kRunWords; ++run)
                add_run<kTokens>(weights, x, block, (part * kGroups + i) * kGroupWords + run * kRunWords, totals);
        });
    }

private:
    template <int kTokens, class Block>
    static void add_run(Block& weights, const Panel* x, int block, int first_word, Totals<V, kTokens>& totals) {
        using Words = typename V::Words;
        const int x_word = block * kCoding.weights / 4 + first_word;
        using Pairs = typename V::Pairs;
        Pairs pairs[kPlanes][kTokens][kStripVectors<V>] = {};
        if constexpr (kZero > 0) {
            for_each_accumulator<V, kTokens>([&](int token, int v) {
                pairs[0][token][v] = bits_as<Pairs>(splat<Words>(x[token].pair(x_word / kRunWords)));
            });
        }
        QUERN_UNROLL
        for (int i = 0; i < kRunWords; ++i) {
            Words codes[kStripVectors<V>];
            QUERN_UNROLL
            for (int v = 0; v < kStripVectors<V>; ++v) codes[v] = weights.codes(first_word + i, v);
            QUERN_UNROLL
            for (int plane = 0; plane < kPlanes; ++plane) {
                for_each_accumulator<V, kTokens>([&](int token, int v) {
                    const auto inputs = splat<Words>(x[token].codes[plane][x_word + i]);
                    pairs[plane][token][v] += bits_as<Pairs>(V::dot_pairs(codes[v], inputs));
                    V::hold(pairs[plane][token][v]);
                });
            }
        }
        QUERN_UNROLL
        for (int plane = 0; plane < kPlanes; ++plane) {
            const bool is_high = plane + 1 < kPlanes;
            for_each_accumulator<V, kTokens>([&](int token, int v) {
                auto scale = splat<Words>(is_high ? 0x00100010U : 0x00010001U);
                if constexpr (kCoding.has_scales()) {
                    const Words own = weights.scale(first_word / kGroupWords, v);
                    scale = is_high ? V::multiply_pairs(own, scale) : own;
                }
                totals[token][v] += V::reduce_pairs(bits_as<Words>(pairs[plane][token][v]), scale);
                // Or GCC puts these additions off to the end of an unrolled block, and spills every term.
                if constexpr (Block::kUnroll) V::hold(totals[token][v]);
            });
        }
    }
};

}  // namespace quern::cpu
