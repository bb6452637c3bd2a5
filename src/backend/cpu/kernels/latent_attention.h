// The two uses of a latent cache. Every query head reads the same keys, so a lane is a head, and a key's features are
// broadcast. Positions can then come from anywhere, and a key serves as a value without being turned on its side.
#pragma once

#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/functions.h"
#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

template <class V>
void decode_latent_key(LatentKey layout, const std::byte* key, float* y) {
    using Floats = typename V::Floats;
    const int size = layout.padded_size();
    if (layout.type == TensorType::F32) {
        std::memcpy(y, key, sizeof(float) * size);
    } else if (layout.type == TensorType::F16) {
        for (int i = 0; i < size; i += V::kLanes) store(y + i, V::load_halves(key + sizeof(uint16_t) * i));
    } else {
        const int bits = KvType::code_bits(layout.type);
        for (size_t block = 0; block < layout.blocks(); ++block, y += KvType::kBlock) {
            uint16_t half = 0;
            std::memcpy(&half, key + sizeof half * block, sizeof half);
            const Floats scale = V::low_halves(splat<typename V::Words>(uint32_t{half}));
            for (int i = 0; i < KvType::kBlock; i += V::kLanes) {
                const bool is_low = bits == 4 && i >= kStripRows;
                const auto bytes = V::widen_bytes(key + layout.codes_of(block) + i - (is_low ? kStripRows : 0));
                const auto codes = bits_as<typename V::Ints>(bytes << (is_low ? 28 : 24)) >> (32 - bits);
                store(y + i, __builtin_convertvector(codes, Floats) * scale);
            }
        }
    }
}

template <class V>
ConstView decode_latent_keys(const LatentBlock& block) {
    constexpr int kAhead = 4;
    constexpr size_t kLine = 64;
    const View keys{block.decoded, static_cast<size_t>(block.layout.padded_size())};
    for (int i = 0; i < block.count; ++i) {
        for (size_t offset = 0; i + kAhead < block.count && offset < block.layout.bytes(); offset += kLine)
            __builtin_prefetch(block.keys[i + kAhead] + offset);
        decode_latent_key<V>(block.layout, block.keys[i], keys.row(i));
    }
    return keys;
}

/// scores[position][lane], for one strip of heads.
template <class V>
[[gnu::flatten, gnu::noinline]] void score_strip(const LatentBlock& block, ConstView keys, int strip, View scores) {
    const float* queries = block.queries + static_cast<size_t>(strip) * block.layout.size * kStripRows;
    NoReadAhead none;
    for_each_tile<kFloatTile<V>>(block.count, [&](int position, auto tile) {
        float_tile<V, format::F32, tile, Into::Store>({reinterpret_cast<const std::byte*>(queries)}, block.layout.size,
                                                      keys.row(position), keys.stride, scores.from(position, 0), none);
    });
}

/// sums[feature][lane] = kept[lane] * that + the sum over positions of weights[position][lane] *
/// keys[position][feature]
template <class V, int kFeatures>
void add_latents(int count, ConstView weights, ConstView keys, const float* kept, View sums) {
    using Floats = typename V::Floats;
    Floats totals[kFeatures][kStripVectors<V>] = {};
    for (int position = 0; position < count; ++position) {
        for_each_accumulator<V, kFeatures>([&](int feature, int v) {
            totals[feature][v] = V::fma(load<Floats>(weights.row(position) + v * V::kLanes),
                                        splat<Floats>(keys.row(position)[feature]), totals[feature][v]);
        });
    }
    for_each_accumulator<V, kFeatures>([&](int feature, int v) {
        float* sum = sums.row(feature) + v * V::kLanes;
        store(sum, V::fma(load<Floats>(sum), load<Floats>(kept + v * V::kLanes), totals[feature][v]));
    });
}

template <class V>
[[gnu::flatten]] void attend_latent(const LatentBlock& block, int latent, float* results) {
    using Floats = typename V::Floats;
    const ConstView keys = decode_latent_keys<V>(block);
    alignas(64) float storage[LatentBlock::kPositions][kStripRows];
    alignas(64) float kept[kStripRows];
    const View weights{storage[0], kStripRows};
    for (int strip = 0; strip < block.strips; ++strip) {
        const View result = View{results, kStripRows}.from(strip * (LatentBlock::kValues + latent), 0);
        score_strip<V>(block, keys, strip, weights);
        for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
            const auto before = load<Floats>(result.row(LatentBlock::kLargest) + lane);
            Floats largest = before;
            for (int i = 0; i < block.count; ++i) largest = V::max(largest, load<Floats>(weights.row(i) + lane));
            const Floats keep = exponential<V>(before - largest);
            Floats total = load<Floats>(result.row(LatentBlock::kTotal) + lane) * keep;
            for (int i = 0; i < block.count; ++i) {
                const Floats weight = exponential<V>(load<Floats>(weights.row(i) + lane) - largest);
                store(weights.row(i) + lane, weight);
                total += weight;
            }
            store(result.row(LatentBlock::kLargest) + lane, largest);
            store(result.row(LatentBlock::kTotal) + lane, total);
            store(kept + lane, keep);
        }
        for_each_tile<kFloatTile<V>>(latent, [&](int feature, auto tile) {
            add_latents<V, tile>(block.count, weights, keys.from(0, feature), kept,
                                 result.from(LatentBlock::kValues + feature, 0));
        });
    }
}

template <class V>
[[gnu::flatten]] void score_latent(const LatentBlock& block, const float* weights, float* scores) {
    using Floats = typename V::Floats;
    const ConstView keys = decode_latent_keys<V>(block);
    alignas(64) float products[LatentBlock::kPositions][kStripRows];
    Floats sums[LatentBlock::kPositions] = {};
    for (int strip = 0; strip < block.strips; ++strip) {
        score_strip<V>(block, keys, strip, {products[0], kStripRows});
        for (int lane = 0; lane < kStripRows; lane += V::kLanes) {
            const auto weight = load<Floats>(weights + strip * kStripRows + lane);
            for (int i = 0; i < block.count; ++i)
                sums[i] = V::fma(V::max(Floats{}, load<Floats>(products[i] + lane)), weight, sums[i]);
        }
    }
    for (int i = 0; i < block.count; ++i) scores[i] = sum_of_lanes<V>(sums[i]);
}

}  // namespace quern::cpu
