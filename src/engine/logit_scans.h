// The sampler's passes over a whole vocabulary. They take blocks of a fixed size, which the compiler vectorises.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/token.h"

namespace quern {

constexpr size_t kScanBlock = 32;

/// Calls `visit(token, logit)` for each logit that is above `cut`, or NaN. A visit may raise the cut.
void for_each_above(std::span<const float> logits, const float& cut, auto visit) {
    const auto any_above = [](std::span<const float> block, float bound) {
        int count = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < kScanBlock; ++i) count += block[i] <= bound ? 0 : 1;
        return count > 0;
    };
    for (size_t first = 0; first < logits.size(); first += kScanBlock) {
        const size_t end = std::min(first + kScanBlock, logits.size());
        if (end - first == kScanBlock && !any_above(logits.subspan(first), cut)) continue;
        for (size_t token = first; token < end; ++token) {
            if (!(logits[token] <= cut)) visit(static_cast<Token>(token), logits[token]);
        }
    }
}

/// Of the logits above `cut`, leaves the largest `count` in `kept`, in that order. Ties go to the lower id.
///
/// It is one pass that nearly always only compares: a token is noted if it beats the worst one known to make the cut.
template <class Item>
void keep_largest(std::span<const float> logits, size_t count, float cut, std::vector<Item>& kept, float Item::*value) {
    const auto larger = [value](const Item& a, const Item& b) {
        return a.*value != b.*value ? a.*value > b.*value : a.token < b.token;
    };
    kept.clear();
    for_each_above(logits, cut, [&](Token token, float logit) {
        if (!std::isfinite(logit))
            fail("the logit of token {} is {}; the weights may be corrupt, so fetch the model again", token, logit);
        kept.push_back({token, logit});
        if (kept.size() == 2 * count) {
            std::ranges::nth_element(kept, kept.begin() + (count - 1), larger);
            kept.resize(count);
            cut = kept.back().*value;
        }
    });
    if (kept.empty()) fail("every token is banned; remove a logit bias");
    std::ranges::sort(kept, larger);
    kept.resize(std::min(count, kept.size()));
}

/// Turns logits into weights, which are in proportion to probabilities. The best logit weighs 1.
struct WeightScale {
    /// The most by which `rough_total` is off, relative to the total.
    static constexpr double kRoughError = 5e-6;

    float weight(float logit) const;
    /// Every logit up to this one weighs less than `weight`, however that is rounded.
    float logit_below(float weight) const;

    double total_above(std::span<const float> logits, float cut) const;
    /// Of them all, several times faster.
    double rough_total(std::span<const float> logits) const;
    /// A cut above which the logits weigh more than `total` together, or else minus infinity.
    float cut_to_pass(std::span<const float> logits, double total) const;

    float best;
    float temperature;
};

}  // namespace quern
