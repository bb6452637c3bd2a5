#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/token.h"

namespace quern {

/// Applied in this order, which is transformers'. The defaults change nothing.
struct SamplingOptions {
    static constexpr int kWholeContext = -1;

    std::vector<std::pair<Token, float>> logit_bias;  ///< Minus infinity bans a token.
    int penalty_window = 64;                          ///< How many of the latest tokens the three penalties look at.
    float repeat_penalty = 1;                         ///< Divides a seen token's logit, or multiplies it if negative.
    float frequency_penalty = 0;                      ///< Subtracted each time a token was seen.
    float presence_penalty = 0;                       ///< Subtracted once if it was seen.
    float temperature = 1;                            ///< 0 takes the likeliest token.
    int top_k = 0;                                    ///< 0 keeps all.
    float top_p = 1;
    float min_p = 0;
    uint64_t seed = 0;
};

/// Chooses tokens. The random draw depends only on the seed and the position, never on earlier draws, so a choice is
/// the same however the sequence came to be computed.
class Sampler {
public:
    struct Candidate {
        Token token;
        float weight;  ///< A logit at first, then proportional to the probability.
    };

    /// Refuses options that are out of range.
    Sampler(SamplingOptions options, int vocabulary);

    /// The token to follow `history`.
    Token sample(std::span<const float> logits, std::span<const Token> history);

    /// The tokens that `sample` draws from, likeliest first. They last until the next call.
    std::span<const Candidate> candidates(std::span<const float> logits, std::span<const Token> history);

private:
    std::span<const float> adjust(std::span<const float> logits, std::span<const Token> history);
    void keep_likeliest(std::span<const float> logits, size_t count);

    SamplingOptions options_;
    std::vector<float> adjusted_;
    std::vector<Token> recent_;
    std::vector<Candidate> candidates_;
};

}  // namespace quern
