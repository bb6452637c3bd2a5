// Products with quantized strips, written once for every format.
//
// One token reads the packed blocks directly, unless the format is costly. Several share blocks that were unpacked into
// L1. Both go through `multiply_block`, and so give the same bits.
#pragma once

#include "backend/cpu/kernels/quantize_activations.h"

namespace quern::cpu {

/// Tokens in a tile: 8 accumulators leave registers for the codes, the activations and a product.
template <class V>
constexpr int kQuantizedTile = 8 / kStripVectors<V>;

/// Calls `visit(i)` for each i under `kCount`, in a loop that is unrolled wholly or not at all.
template <bool kUnroll, int kCount, class Visit>
void repeat(Visit visit) {
    if constexpr (kUnroll) {
        QUERN_UNROLL
        for (int i = 0; i < kCount; ++i) visit(i);
    } else {
#pragma GCC unroll 1
        for (int i = 0; i < kCount; ++i) visit(i);
    }
}

/// A strip's block, unpacked on demand. `v` selects a vector of rows.
template <class V, class Format>
struct PackedBlock {
    using Rows = StripBlock<V, Format::kLayout>;
    /// A format's `codes` is cheapest for a constant index, so only an unrolled loop multiplies by it directly.
    static constexpr bool kUnroll = V::kUnrollsFormats && !format::Costly<Format>;

    const std::byte* bytes;
    const std::byte* strip;

    Rows rows(int v) const { return {bytes, v, strip}; }
    auto step(int part, int v) const {
        if constexpr (Format::kCoding.group_steps) {
            return Format::step(rows(v), part);
        } else if constexpr (requires { Format::kGain; }) {
            return Format::step(rows(v)) * Format::kGain;
        } else {
            return Format::step(rows(v));
        }
    }
    auto min_step(int v) const { return -Format::min_step(rows(v)); }
    auto whole_codes(int word, int v) const { return Format::codes(rows(v), word); }
    auto codes(int plane, int word, int v) const {
        return Arithmetic<Format::kCoding>::plane_of(whole_codes(word, v), plane);
    }
    /// The group's scale, twice.
    auto scale(int group, int v) const {
        if constexpr (requires { Format::scale(rows(v), group); }) {
            return V::pair_of_bytes(Format::scale(rows(v), group), 0, 0);
        } else {
            return V::pair_of_bytes(Format::scales(rows(v), group / 4), group % 4, group % 4);
        }
    }
    /// The mins of groups 2i and 2i+1.
    auto mins(int i, int v) const { return V::pair_of_bytes(Format::mins(rows(v), i / 2), i % 2 * 2, i % 2 * 2 + 1); }

    /// Spreads the block's prefetches over its groups: a burst of them would stall.
    void begin_group(int group) {
        forget(bytes);
        constexpr size_t kShare = Rows::kBytes / Arithmetic<Format::kCoding>::kGroups;
        prefetch_ahead(bytes + group * kShare, kShare);
    }
};

/// The same, unpacked once for many tokens. Formats with the same coding share it, and so share its kernel.
template <class V, format::Coding kCoding>
class UnpackedBlock {
public:
    static constexpr bool kUnroll = false;

    template <class Packed>
    void unpack(Packed packed) {
        using Math = Arithmetic<kCoding>;
        repeat<V::kUnrollsFormats, Math::kGroups>([&](int group) {
            packed.begin_group(group);
            repeat<Packed::kUnroll, kVectors>([&](int v) {
                // With no store among them, a group's words can share what they read and look up.
                typename V::Words whole[Math::kGroupWords];
                QUERN_UNROLL
                for (int i = 0; i < Math::kGroupWords; ++i)
                    whole[i] = packed.whole_codes(group * Math::kGroupWords + i, v);
                QUERN_UNROLL
                for (int i = 0; i < Math::kGroupWords; ++i) {
                    QUERN_UNROLL
                    for (int plane = 0; plane < kPlanes; ++plane)
                        codes_[plane][group * Math::kGroupWords + i][v] = Math::plane_of(whole[i], plane);
                }
                if constexpr (kCoding.has_scales()) {
                    scales_[group][v] = packed.scale(group, v);
                    if constexpr (kCoding.has_mins) mins_[group / 2][v] = packed.mins(group / 2, v);
                }
            });
        });
        repeat<Packed::kUnroll, kVectors>([&](int v) {
            QUERN_UNROLL
            for (int part = 0; part < Math::kParts; ++part) steps_[part][v] = packed.step(part, v);
            if constexpr (kCoding.has_mins) min_steps_[v] = packed.min_step(v);
        });
    }

    auto step(int part, int v) const { return steps_[part][v]; }
    auto min_step(int v) const { return min_steps_[v]; }
    auto codes(int plane, int word, int v) const { return codes_[plane][word][v]; }
    auto scale(int group, int v) const { return scales_[group][v]; }
    auto mins(int i, int v) const { return mins_[i][v]; }
    void begin_group(int /*group*/) const {}

private:
    static constexpr int kVectors = kStripVectors<V>;
    static constexpr int kPlanes = Arithmetic<kCoding>::kPlanes;

    typename V::Words codes_[kPlanes][kCoding.weights / 4][kVectors];
    typename V::Words scales_[kCoding.groups()][kVectors];
    typename V::Words mins_[(kCoding.groups() + 1) / 2][kVectors];
    typename V::Floats steps_[Arithmetic<kCoding>::kParts][kVectors];
    typename V::Floats min_steps_[kVectors];
};

/// Calls `visit(token, v)` for each accumulator of a tile.
template <class V, int kTokens, class Visit>
void for_each_accumulator(Visit visit) {
    QUERN_UNROLL
    for (int token = 0; token < kTokens; ++token) {
        QUERN_UNROLL
        for (int v = 0; v < kStripVectors<V>; ++v) visit(token, v);
    }
}

/// Adds one group's scaled integer products to `totals`. `block` is the block's index in the panel.
template <class V, format::Coding kCoding, int kTokens, class Block>
void multiply_group(Block& weights, const PanelFor<kCoding>* x, int block, int group,
                    typename V::Ints (&totals)[kTokens][kStripVectors<V>]) {
    using Words = typename V::Words;
    using Math = Arithmetic<kCoding>;
    weights.begin_group(group);
    QUERN_UNROLL
    for (int run = 0; run < Math::kPlanes * Math::kGroupWords / Math::kRunWords; ++run) {
        const int plane = run % Math::kPlanes;
        const int first_word = group * Math::kGroupWords + run / Math::kPlanes * Math::kRunWords;
        const bool seeded = Math::kZero > 0 && plane == 0;
        const int seed = (block * Math::kGroups + group) * (Math::kGroupWords / Math::kRunWords) + run / Math::kPlanes;
        if (plane > 0) forget(x);

        Words pairs[kTokens][kStripVectors<V>] = {};
        for_each_accumulator<V, kTokens>([&](int token, int v) {
            if (seeded) pairs[token][v] = splat<Words>(x[token].pair(seed));
        });
        QUERN_UNROLL
        for (int i = 0; i < Math::kRunWords; ++i) {
            Words codes[kStripVectors<V>];
            QUERN_UNROLL
            for (int v = 0; v < kStripVectors<V>; ++v) codes[v] = weights.codes(plane, first_word + i, v);
            for_each_accumulator<V, kTokens>([&](int token, int v) {
                const auto inputs = splat<Words>(x[token].codes[block * kCoding.weights / 4 + first_word + i]);
                pairs[token][v] = V::add_pairs(pairs[token][v], V::dot_pairs(codes[v], inputs));
                V::hold(pairs[token][v]);
            });
        }
        for_each_accumulator<V, kTokens>([&](int token, int v) {
            auto scale = splat<Words>(plane + 1 < Math::kPlanes ? 0x00100010U : 0x00010001U);
            if constexpr (kCoding.has_scales()) {
                scale = weights.scale(group, v);
                if (plane + 1 < Math::kPlanes) scale = (scale << 4) & 0xFFF0FFF0U;
            }
            totals[token][v] += V::reduce_pairs(pairs[token][v], scale);
        });
    }
}

/// Adds one part's products to sums[token][row]. All is exact in integers until its steps are applied.
template <class V, format::Coding kCoding, int kTokens, class Block>
void multiply_part(Block& weights, const PanelFor<kCoding>* x, int block, int part, float* sums) {
    using Floats = typename V::Floats;
    constexpr int kGroups = Arithmetic<kCoding>::kGroups / Arithmetic<kCoding>::kParts;
    typename V::Ints totals[kTokens][kStripVectors<V>] = {};
    repeat<Block::kUnroll, kGroups>(
        [&](int i) { multiply_group<V, kCoding>(weights, x, block, part * kGroups + i, totals); });
    for_each_accumulator<V, kTokens>([&](int token, int v) {
        float* sum = sums + token * kStripRows + v * V::kLanes;
        Floats product = __builtin_convertvector(totals[token][v], Floats) * weights.step(part, v);
        if constexpr (kCoding.has_mins) {
            typename V::Ints mins{};
            if constexpr (kCoding.has_scales()) {
                QUERN_UNROLL
                for (int i = 0; i < kGroups / 2; ++i) {
                    mins += V::reduce_pairs(weights.mins(i, v),
                                            splat<typename V::Words>(x[token].pair(block * kCoding.groups() / 2 + i)));
                }
            } else {
                mins += x[token].sums[block];
            }
            product = V::fma(__builtin_convertvector(mins, Floats), weights.min_step(v), product);
        }
        store(sum, V::fma(product, splat<Floats>(x[token].steps[block]), load<Floats>(sum)));
    });
}

template <class V, format::Coding kCoding, int kTokens, class Block>
void multiply_block(Block& weights, const PanelFor<kCoding>* x, int block, float* sums) {
    repeat<Block::kUnroll, Arithmetic<kCoding>::kParts>(
        [&](int part) { multiply_part<V, kCoding, kTokens>(weights, x, block, part, sums); });
}

template <class V, format::Coding kCoding>
[[gnu::flatten, gnu::noinline]] void multiply_unpacked(const UnpackedBlock<V, kCoding>* panel, int blocks,
                                                       const PanelFor<kCoding>* x, int tokens, float* sums) {
    for_each_tile<kQuantizedTile<V>>(tokens, [&](int token, auto tile) {
        for (int block = 0; block < blocks; ++block) {
            multiply_block<V, kCoding, tile>(panel[block], x + token, block, sums + token * kStripRows);
        }
    });
}

template <class V, class Format>
[[gnu::flatten]] void multiply_quantized(const StripProduct& product) {
    constexpr format::Coding kCoding = Format::kCoding;
    constexpr int kPanelBlocks = kPanelColumns / kCoding.weights;
    PackedBlock<V, Format> packed{product.strip + kStripRows * Format::kLayout.header_bytes, product.strip};
    constexpr size_t kBlockBytes = PackedBlock<V, Format>::Rows::kBytes;

    const std::byte* activations = product.activations;
    std::memset(product.sums, 0, sizeof(float) * product.tokens * kStripRows);
    for (int left = product.columns / kCoding.weights; left > 0;
         left -= kPanelBlocks, activations += product.panel_stride) {
        const int blocks = left < kPanelBlocks ? left : kPanelBlocks;
        const auto* x = reinterpret_cast<const PanelFor<kCoding>*>(activations);
        if constexpr (PackedBlock<V, Format>::kUnroll) {
            if (product.tokens == 1) {
                for (int block = 0; block < blocks; ++block, packed.bytes += kBlockBytes) {
                    multiply_block<V, kCoding, 1>(packed, x, block, product.sums);
                }
                continue;
            }
        }
        UnpackedBlock<V, kCoding> panel[kPanelBlocks];
        for (int block = 0; block < blocks; ++block, packed.bytes += kBlockBytes) panel[block].unpack(packed);
        multiply_unpacked<V, kCoding>(panel, blocks, x, product.tokens, product.sums);
    }
}

}  // namespace quern::cpu
