#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace quern {

namespace {

using Candidate = Sampler::Candidate;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Ties go to the lower id.
constexpr auto kLikelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
};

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

/// The first candidate at which the running share of the weight passes `share`.
size_t index_at_share(std::span<const Candidate> candidates, double share) {
    double left = share * total_weight(candidates);
    size_t index = 0;
    while (index + 1 < candidates.size() && (left -= candidates[index].weight) >= 0) ++index;
    return index;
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

/// One pass that nearly always only compares: a token is noted if it beats the worst one known to make the cut.
void Sampler::keep_likeliest(std::span<const float> logits, size_t count) {
    candidates_.clear();
    float cut = -kInfinity;
    for (Token token = 0; token < std::ssize(logits); ++token) {
        if (logits[token] <= cut) [[likely]]
            continue;
        if (!std::isfinite(logits[token]))
            fail("the logit of token {} is {}; the weights may be corrupt, so fetch the model again", token,
                 logits[token]);
        candidates_.push_back({token, logits[token]});
        if (candidates_.size() == 2 * count) {
            std::ranges::nth_element(candidates_, candidates_.begin() + (count - 1), kLikelier);
            candidates_.resize(count);
            cut = candidates_.back().weight;
        }
    }
    if (candidates_.empty()) fail("every token is banned; remove a logit bias");
    std::ranges::sort(candidates_, kLikelier);
    candidates_.resize(std::min(count, candidates_.size()));
}

std::span<const Candidate> Sampler::candidates(std::span<const float> logits, std::span<const Token> history) {
    const bool greedy = options_.temperature == 0;
    keep_likeliest(adjust(logits, history), greedy ? 1 : options_.top_k > 0 ? options_.top_k : logits.size());

    const float best = candidates_.front().weight;
    for (Candidate& candidate : candidates_)
        candidate.weight = greedy ? 1 : std::exp((candidate.weight - best) / options_.temperature);
    if (options_.top_p < 1) candidates_.resize(index_at_share(candidates_, options_.top_p) + 1);
    while (candidates_.back().weight < options_.min_p) candidates_.pop_back();  // the best weighs 1
    return candidates_;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history) {
    const std::span<const Candidate> kept = candidates(logits, history);
    return kept[index_at_share(kept, uniform(options_.seed, history.size()))].token;
}

}  // namespace quern
