#include "engine/drafting/drafter.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quern {

std::optional<Guess> Guess::from_logits(Generation& generation, std::span<const Token> text,
                                        std::span<const float> logits) {
    try {
        const Token token = generation.would_sample(logits, text);
        const float probability = std::exp(Score::of(token, logits, 0).logprob);
        return Guess{token, std::clamp(static_cast<int>(probability * kCues), 0, kCues - 1)};
    } catch (const Error&) {
        return std::nullopt;  // a drafter's logits may be NaN, or leave only banned tokens
    }
}

}  // namespace quern
