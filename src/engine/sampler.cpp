#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "engine/logit_scans.h"

namespace quern {

namespace {

using Candidate = Sampler::Candidate;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// SplitMix64's output function.
uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

/// In [0, 1).
double uniform(uint64_t seed, uint64_t position) {
    return static_cast<double>(mix(mix(seed) + (position + 1) * 0x9E3779B97F4A7C15ULL) >> 11) * 0x1p-53;
}

double total_weight(std::span<const Candidate> candidates) {
    double total = 0;
    for (const Candidate& candidate : candidates) total += candidate.weight;
    return total;
}

/// The first candidate at which the running weight passes `weight`, or else the last.
size_t index_at_weight(std::span<const Candidate> candidates, double weight) {
    size_t index = 0;
    while (index + 1 < candidates.size() && (weight -= candidates[index].weight) >= 0) ++index;
    return index;
}

size_t index_at_share(std::span<const Candidate> candidates, double share) {
    return index_at_weight(candidates, share * total_weight(candidates));
}

void require(bool holds, std::string_view option, double value, std::string_view range) {
    if (!holds || !std::isfinite(value)) fail("{} is {:.9g}; it must be {}", option, value, range);
}

}  // namespace

Sampler::Sampler(SamplingOptions options, int vocabulary) : options_(std::move(options)) {
    const SamplingOptions& o = options_;
    require(o.temperature >= 0, "the temperature", o.temperature, "0 or more");
    require(o.top_k >= 0, "top-k", o.top_k, "0 or more");
    require(o.top_p >= 0 && o.top_p <= 1, "top-p", o.top_p, "from 0 to 1");
    require(o.min_p >= 0 && o.min_p <= 1, "min-p", o.min_p, "from 0 to 1");
    require(o.repeat_penalty > 0, "the repeat penalty", o.repeat_penalty, "above 0");
    require(true, "the frequency penalty", o.frequency_penalty, "finite");
    require(true, "the presence penalty", o.presence_penalty, "finite");
    require(o.penalty_window >= SamplingOptions::kWholeContext, "the penalty window", o.penalty_window, "-1 or more");
    for (const auto& [token, bias] : o.logit_bias) {
        require(token >= 0 && token < vocabulary, "a logit bias's token", token,
                fmt::format("from 0 to {}", vocabulary - 1));
        if (bias != -kInfinity) require(true, "a logit bias", bias, "finite or -inf");
    }
}

std::span<const float> Sampler::adjust(std::span<const float> logits, std::span<const Token> history) {
    const SamplingOptions& o = options_;
    if (o.logit_bias.empty() && o.repeat_penalty == 1 && o.frequency_penalty == 0 && o.presence_penalty == 0)
        return logits;

    adjusted_.assign(logits.begin(), logits.end());
    for (const auto& [token, bias] : o.logit_bias) adjusted_[token] += bias;
    if (o.penalty_window != SamplingOptions::kWholeContext)
        history = history.last(std::min<size_t>(o.penalty_window, history.size()));
    recent_.assign(history.begin(), history.end());
    std::ranges::sort(recent_);
    // A model may read tokens that it cannot write.
    for (auto run = recent_.begin(); run != recent_.end() && *run < std::ssize(adjusted_);) {
        const auto end = std::upper_bound(run, recent_.end(), *run);
        float& logit = adjusted_[*run];
        logit = logit > 0 ? logit / o.repeat_penalty : logit * o.repeat_penalty;
        logit -= static_cast<float>(end - run) * o.frequency_penalty + o.presence_penalty;
        run = end;
    }
    return adjusted_;
}

void Sampler::keep_likeliest(std::span<const float> logits, size_t count, float cut) {
    keep_largest(logits, count, cut, candidates_, &Candidate::weight);
}

void Sampler::weigh_likeliest(std::span<const float> logits, size_t count, float cut) {
    keep_likeliest(logits, count, cut);
    const WeightScale scale{candidates_.front().weight, options_.temperature};
    for (Candidate& candidate : candidates_) candidate.weight = scale.weight(candidate.weight);
}

void Sampler::drop_lighter_than(float weight) {
    while (candidates_.back().weight < weight) candidates_.pop_back();  // the best weighs 1
}

void Sampler::keep_by_sorting(std::span<const float> logits, size_t count, double share) {
    weigh_likeliest(logits, count, -kInfinity);
    if (share < 1) candidates_.resize(index_at_share(candidates_, share) + 1);
    drop_lighter_than(options_.min_p);
}

/// Sorts only the tokens that are heavy enough to be kept. The others matter only through their total weight.
void Sampler::keep_from_all(std::span<const float> logits, double share) {
    keep_likeliest(logits, 1, -kInfinity);
    const WeightScale scale{candidates_.front().weight, options_.temperature};
    if (options_.min_p > 0 || share == 1) {
        weigh_likeliest(logits, logits.size(), scale.logit_below(options_.min_p));
        drop_lighter_than(options_.min_p);
        // If all of these are needed for a share of their own weight, they are needed for that of the whole.
        if (share == 1 || index_at_share(candidates_, share) + 1 == candidates_.size()) return;
    }
    const double rough = share * scale.rough_total(logits);
    if (options_.min_p == 0)
        weigh_likeliest(logits, logits.size(), scale.cut_to_pass(logits, rough * (1 + 2 * WeightScale::kRoughError)));
    if (cut_if_certain(rough, WeightScale::kRoughError)) return;
    // Even this sum is rounded otherwise than one in sorted order would be.
    const double rounding = static_cast<double>(logits.size()) * 0x1p-51;
    if (cut_if_certain(share * scale.total_above(logits, -kInfinity), rounding)) return;
    keep_by_sorting(logits, logits.size(), share);
}

bool Sampler::cut_if_certain(double weight, double relative_error) {
    const size_t last = index_at_weight(candidates_, weight * (1 - relative_error));
    if (last != index_at_weight(candidates_, weight * (1 + relative_error))) return false;
    candidates_.resize(last + 1);
    return true;
}

bool Sampler::has_top_k(std::span<const float> logits) const {
    return options_.top_k > 0 && options_.top_k < std::ssize(logits);
}

std::span<const Candidate> Sampler::candidates(std::span<const float> logits, std::span<const Token> history) {
    logits = adjust(logits, history);
    if (options_.temperature == 0) {
        keep_likeliest(logits, 1, -kInfinity);
        candidates_.front().weight = 1;
    } else if (has_top_k(logits)) {
        keep_by_sorting(logits, options_.top_k, options_.top_p);
    } else {
        keep_from_all(logits, options_.top_p);
    }
    return candidates_;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
    const double draw = uniform(options_.seed, history.size());
    if (options_.temperature > 0 && !has_top_k(logits) && options_.top_p == 1 && options_.min_p == 0) {
        // Every token is a candidate, but those after the drawn one need no order.
        keep_from_all(adjust(logits, history), draw);
        return candidates_.back().token;
    }
    const std::span<const Candidate> kept = candidates(logits, history);
    return kept[index_at_share(kept, draw)].token;
}

}  // namespace quern
