// Integer sums for a processor that adds the products of four bytes to an int32 in one instruction. Its layer provides
//
//     kSignedCodes                      whether `dot` reads codes as signed bytes; activations are always signed
//     dot(sums, codes, words, i)        sums + the four products of each lane with words[i]
//     dot_vectors(sums, codes, inputs)  the same with each lane's own inputs, only where there are twin strips
//     add_pair_products(sums, a, b)     sums + reduce_pairs(a, b), only where that is cheaper than multiplying int32
//
// `dot` may read all of the four words, counted from `words`, that word i is among. Products add up over a group,
// and are then scaled. A zero point costs nothing: a group's sum starts from a seed, -zero times its activations.
#pragma once

#include <algorithm>

#include "backend/cpu/kernels/weight_blocks.h"

namespace quern::cpu {

/// A seed or a sum covers `kSummed` activations.
template <class V, int kBlockSize, int kSummed, int kZero>
struct DotPanel {
    static constexpr int kBlock = kBlockSize;
    static constexpr int kSums = kPanelColumns / kSummed;

    uint32_t codes[kPanelColumns / 4];  ///< Signed bytes.
    float steps[kPanelColumns / kBlock];
    int32_t sums[kSums];  ///< With a zero point, the seeds.

    void put(int block, const uint32_t* block_codes) {
        std::memcpy(&codes[block * kBlock / 4], block_codes, kBlock);
        const auto* values = reinterpret_cast<const int8_t*>(block_codes);
        for (int index = 0; index < kBlock / kSummed; ++index) {
            int16_t sum = 0;
#pragma GCC unroll 1  // so that it is vectorised instead
            for (int i = 0; i < kSummed; ++i) sum += values[index * kSummed + i];
            sums[block * kBlock / kSummed + index] = (kZero > 0 ? -kZero : 1) * sum;
        }
    }
};

/// For groups with mins of their own. Each group's sum is kept as two signed bytes, 256 * high + low, so that the mins
/// are multiplied four at a time, as codes are.
template <class V, int kGroup>
struct DotPanelWithMins : DotPanel<V, kPanelColumns, kGroup, 0> {
    static constexpr int kWords = kPanelColumns / kGroup / 4;

    uint32_t sum_bytes[2 * kWords];  ///< The high ones, then the low.

    void put(int block, const uint32_t* block_codes) {
        DotPanel<V, kPanelColumns, kGroup, 0>::put(block, block_codes);
        auto* high = reinterpret_cast<int8_t*>(sum_bytes);
        auto* low = high + 4 * kWords;
        for (int i = 0; i < 4 * kWords; ++i) {
            high[i] = static_cast<int8_t>((this->sums[i] + 128) >> 8);
            low[i] = static_cast<int8_t>(this->sums[i]);
        }
    }

    typename V::Ints times_mins(const auto& weights, int v) const {
        typename V::Ints total{};
        repeat<true, 2 * kWords>([&](int i) {
            if (i == kWords) total *= 256;
            total = V::dot(total, weights.mins(i % kWords, v), sum_bytes, i);
        });
        return total;
    }
};

template <class V, format::Coding kCoding, int kSummed, int kZero>
using DotPanelFor = std::conditional_t<kCoding.has_mins && kCoding.has_scales(), DotPanelWithMins<V, kCoding.group>,
                                       DotPanel<V, kCoding.weights, kSummed, kZero>>;

template <class V>
concept HasPairProducts = requires {
    &V::add_pair_products;
};

/// quantized_product.h says what the members are for.
template <class V, format::Coding kCoding>
class DotSums {
    using Ints = typename V::Ints;
    using Words = typename V::Words;

    static constexpr int kGroupWords = Groups<kCoding>::kWords;
    static constexpr int kLargestProduct = 127 * std::max(kCoding.zero, (1 << kCoding.bits) - 1 - kCoding.zero);
    /// A sum that fits an int16 is scaled and added in one instruction.
    static constexpr bool kScalesInt16 =
        kCoding.has_scales() && HasPairProducts<V> && 4 * kGroupWords * kLargestProduct <= INT16_MAX;

public:
    static constexpr int kTile = 12 / kStripVectors<V>;  // hides a latency of five cycles on two units
    using Panel = DotPanelFor<V, kCoding, 4 * kGroupWords, kCoding.zero>;
    using Unpacked = UnpackedBlock<V, kCoding>;

    template <int kTokens, int kVectors, class Block>
    static void sum_part(Block& weights, const Panel* x, int block, int part, Totals<V, kTokens, kVectors>& totals) {
        constexpr int kGroups = Groups<kCoding>::kInPart;
        repeat<Block::kUnroll, kGroups>([&](int i) {
            weights.begin_group();
            add_group<kTokens>(weights, x, block, part * kGroups + i, totals);
        });
    }

private:
    template <int kTokens, int kVectors, class Block>
    static void add_group(Block& weights, const Panel* x, int block, int group, Totals<V, kTokens, kVectors>& totals) {
        // Groups overlap, but not enough to hide the latency of a lone chain of eight.
        constexpr int kChains = kTokens * kVectors <= 2 && kGroupWords > 4 ? 2 : 1;
        constexpr bool kSharesInputs = kVectors > kStripVectors<V>;
        const int first_word = group * kGroupWords;
        const int x_word = block * kCoding.weights / 4 + first_word;
        Totals<V, kTokens, kVectors> chains[kChains] = {};
        if constexpr (kCoding.zero > 0) {
            Words seed{};
            for_each_accumulator<V, kTokens, kVectors>([&](int token, int v) {
                if (v == 0 || !kSharesInputs) seed = bits_as<Words>(splat<Ints>(x[token].sums[x_word / kGroupWords]));
                V::hold(seed);
                chains[0][token][v] = bits_as<Ints>(seed);
            });
        }
        // Every token's words are at fixed offsets from this one address, which is then all that takes a register.
        const auto* inputs = reinterpret_cast<const std::byte*>(x->codes + x_word);
        forget(inputs);
        QUERN_UNROLL
        for (int i = 0; i < kGroupWords; ++i) {
            Words codes[kVectors];
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v) codes[v] = weights.codes(first_word + i, v);
            for_each_accumulator<V, kTokens, kVectors>([&](int token, int v) {
                const auto* words = reinterpret_cast<const uint32_t*>(inputs + token * sizeof(Panel));
                Ints& sum = chains[i % kChains][token][v];
                if constexpr (kSharesInputs) {
                    sum = V::dot_vectors(sum, codes[v], splat<Words>(words[i]));
                } else {
                    sum = V::dot(sum, codes[v], words, i);
                }
            });
        }
        for_each_accumulator<V, kTokens, kVectors>([&](int token, int v) {
            const Ints sum = chains[0][token][v] + (kChains > 1 ? chains[kChains - 1][token][v] : Ints{});
            Ints& total = totals[token][v];
            if constexpr (kScalesInt16) {
                total = V::add_pair_products(total, bits_as<Words>(sum), weights.scale(group, v) >> 16);
            } else if constexpr (kCoding.has_scales()) {
                total += sum * (bits_as<Ints>(weights.scale(group, v)) >> 16);
            } else {
                total += sum;
            }
        });
    }
};

/// A format of 8-bit codes, for a `dot` that reads them as signed. Narrower codes read the same either way.
template <class Format>
struct SignedCodes : Format {
    static_assert(Format::kCoding.zero == 128);
    static constexpr format::Coding kCoding = [] {
        format::Coding coding = Format::kCoding;
        coding.zero = 0;
        return coding;
    }();
    static auto codes(const auto& block, int i) { return Format::codes(block, i) ^ format::each_byte(0x80); }
};

}  // namespace quern::cpu
