#include "backend/cpu/route.h"

#include <algorithm>
#include <bitset>
#include <cmath>

namespace quern::cpu {

namespace {

using Marks = std::bitset<op::Route::kMostExperts>;

/// Marks the `count` of the first `size` that have the best scores, among those that are `allowed`.
Marks best_of(int size, int count, auto score_of, auto allowed) {
    Marks marks;
    for (int turn = 0; turn < count; ++turn) {
        int best = -1;
        float highest = 0;
        for (int i = 0; i < size; ++i) {
            const float score = score_of(i);
            if ((best >= 0 && !(score > highest)) || marks[i] || !allowed(i)) continue;
            best = i;
            highest = score;
        }
        marks[best] = true;
    }
    return marks;
}

Marks choose(const op::Route& op, std::span<const float> scores) {
    const auto experts = static_cast<int>(scores.size());
    const int size = experts / op.groups.count;
    const auto merit_of = [&](int group) {
        float first = -INFINITY;
        float second = -INFINITY;
        for (const float score : scores.subspan(static_cast<size_t>(group) * size, size)) {
            second = std::max(second, std::min(first, score));
            first = std::max(first, score);
        }
        return op.groups.judged_by > 1 && size > 1 ? first + second : first;
    };
    const Marks groups = best_of(op.groups.count, op.groups.kept, merit_of, [](int) { return true; });
    return best_of(
        experts, op.chosen, [&](int i) { return scores[i]; }, [&](int i) { return groups[i / size]; });
}

}  // namespace

void route(const op::Route& op, std::span<const float> logits, float* weights) {
    const size_t experts = logits.size();
    const bool is_softmax = op.gating == op::Route::Gating::Softmax;
    // In proportion to the gates, and scaled so that the gate of `largest` is at least a half and cannot vanish.
    const auto weigh = [&](float logit, float largest) {
        const float shift = std::min(largest, 0.0F);
        return is_softmax ? std::exp(logit - largest) : 1 / (std::exp(shift) + std::exp(shift - logit));
    };
    const float largest = is_softmax ? std::ranges::max(logits) : 0;
    float divisor = is_softmax ? 0 : 1;
    if (is_softmax && !(op.follows_logits() && op.renormalises)) {
        for (const float logit : logits) divisor += weigh(logit, largest);
    }
    for (size_t i = 0; !op.follows_logits() && i < experts; ++i)
        weights[i] = weigh(logits[i], largest) / divisor + (op.bias ? (*op.bias)[i] : 0);
    const Marks chosen = choose(op, op.follows_logits() ? logits : std::span(weights, experts));

    float largest_chosen = -INFINITY;
    for (size_t i = 0; i < experts; ++i)
        largest_chosen = chosen[i] ? std::max(largest_chosen, logits[i]) : largest_chosen;
    float total = 0;
    for (size_t i = 0; i < experts; ++i)
        total += weights[i] = chosen[i] ? weigh(logits[i], op.renormalises ? largest_chosen : largest) : 0;
    for (size_t i = 0; i < experts; ++i) {
        if (chosen[i])
            weights[i] = weights[i] / (op.renormalises ? total : divisor) * (op.scales ? (*op.scales)[i] : 1);
    }
}

}  // namespace quern::cpu
