// Quantized products of many tokens with two strips at once, for a layer that has `kTwinStrips`. Each activation is
// then loaded once for two multiplications. The bits are those of quantized_product.h.
#pragma once

#include "backend/cpu/kernels/quantized_product.h"

namespace quern::cpu {

/// The same block of two strips, whose unpacked panels lie end to end. Each is a single vector, so `v` selects a strip.
template <class V, format::Coding kCoding>
struct TwinBlocks {
    static constexpr bool kUnroll = false;

    const UnpackedBlock<V, kCoding>* first;

    const auto& strip(int v) const { return first[v * (kPanelColumns / kCoding.weights)]; }
    auto step(int part, int v) const { return strip(v).step(part, 0); }
    auto min_step(int v) const { return strip(v).min_step(0); }
    auto codes(int word, int v) const { return strip(v).codes(word, 0); }
    auto scale(int group, int v) const { return strip(v).scale(group, 0); }
    auto mins(int i, int v) const { return strip(v).mins(i, 0); }
    void begin_group() const {}
    void next() { ++first; }
};

/// Two strips by half a tile of tokens. The second strip's sums are `strip_sums` floats after the first's.
template <class V, format::Coding kCoding, class Sums>
[[gnu::flatten, gnu::noinline]] void twin_tile(TwinBlocks<V, kCoding> weights, int blocks,
                                               const typename Sums::Panel* x, float* sums, size_t strip_sums) {
    using Floats = typename V::Floats;
    constexpr int kTokens = Sums::kTile / 2;
    // A part of one group needs a single set of integer sums, which leaves registers for the floats.
    constexpr bool kHoldsFloats = Groups<kCoding>::kInPart == 1;
    const auto for_each_sum = [](auto visit) { for_each_accumulator<V, kTokens, 2>(visit); };
    const auto place = [&](int token, int v) { return sums + v * strip_sums + token * kStripRows; };

    Floats floats[kTokens][2] = {};
    if constexpr (kHoldsFloats)
        for_each_sum([&](int token, int v) { floats[token][v] = load<Floats>(place(token, v)); });
    for (int block = 0; block < blocks; ++block, weights.next()) {
        repeat<false, Groups<kCoding>::kParts>([&](int part) {
            Totals<V, kTokens, 2> totals = {};
            Sums::template sum_part<kTokens>(weights, x, block, part, totals);
            for_each_sum([&](int token, int v) {
                const Floats product = part_product<V, kCoding>(weights, x[token], block, part, v, totals[token][v]);
                const auto step = splat<Floats>(x[token].steps[block]);
                if constexpr (kHoldsFloats) {
                    floats[token][v] = V::fma(product, step, floats[token][v]);
                } else {
                    store(place(token, v), V::fma(product, step, load<Floats>(place(token, v))));
                }
            });
        });
    }
    if constexpr (kHoldsFloats) for_each_sum([&](int token, int v) { store(place(token, v), floats[token][v]); });
}

/// Each second strip is multiplied together with the one before it. Tokens short of a tile take each strip alone.
template <class V, class Format, class Sums>
[[gnu::flatten]] void multiply_twins(const StripProduct& product) {
    using Panel = typename Sums::Panel;
    constexpr format::Coding kCoding = Format::kCoding;
    constexpr int kPanelBlocks = kPanelColumns / kCoding.weights;
    constexpr int kTokens = Sums::kTile / 2;
    if (product.tokens <= kDirect<V, Format>.tokens || product.strips.size() % 2 != 0)
        return multiply_quantized<V, Format, Sums>(product);

    const size_t strip_sums = static_cast<size_t>(product.tokens) * kStripRows;
    const int tiled = product.tokens / kTokens * kTokens;
    UnpackedBlock<V, kCoding> panels[2 * kPanelBlocks];
    int twin = 0;
    for_each_panel<V, Format, Panel>(product, 1, [&](auto& packed, int blocks, const Panel* x, float* sums) {
        auto* panel = &panels[twin * kPanelBlocks];
        unpack_panel(packed, blocks, panel);
        multiply_unpacked<V, kCoding, Sums>(panel, blocks, x + tiled, product.tokens - tiled,
                                            sums + tiled * kStripRows);
        for (int token = 0; twin == 1 && token < tiled; token += kTokens) {
            twin_tile<V, kCoding, Sums>({panels}, blocks, x + token, sums - strip_sums + token * kStripRows,
                                        strip_sums);
        }
        twin ^= 1;
    });
}

}  // namespace quern::cpu
