#include "engine/score.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/logit_scans.h"

namespace quern {

Score Score::of(Token token, std::span<const float> logits, int rival_count) {
    Score score;
    keep_largest(logits, std::max(rival_count, 1), -std::numeric_limits<float>::infinity(), score.rivals,
                 &TokenScore::logprob);
    const float best = score.rivals.front().logprob;
    const double log_total =
        std::log(WeightScale{best, 1}.total_above(logits, -std::numeric_limits<float>::infinity()));
    const auto logprob = [&](float logit) {
        return std::max(static_cast<float>(static_cast<double>(logit) - best - log_total), kImpossible);
    };
    score.rivals.resize(std::min<size_t>(rival_count, score.rivals.size()));
    for (TokenScore& rival : score.rivals) rival.logprob = logprob(rival.logprob);
    score.token = token;
    score.logprob = token < std::ssize(logits) ? logprob(logits[token]) : kImpossible;
    return score;
}

}  // namespace quern
