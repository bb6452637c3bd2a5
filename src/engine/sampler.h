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
    bool has_top_k(std::span<const float> logits) const;

    // Each of these leaves its result in `candidates_`, likeliest first.

    /// Of the logits above `cut`, the largest `count`.
    void keep_likeliest(std::span<const float> logits, size_t count, float cut);
    /// The same, as weights.
    void weigh_likeliest(std::span<const float> logits, size_t count, float cut);
    void drop_lighter_than(float weight);
    /// Of the likeliest `count`, those that it takes to pass `share` of their weight, and that min-p allows.
    void keep_by_sorting(std::span<const float> logits, size_t count, double share);
    /// Gives what that does for the whole vocabulary.
    void keep_from_all(std::span<const float> logits, double share);
    /// Keeps those that it takes to pass `weight`, unless its error leaves open which they are.
    bool cut_if_certain(double weight, double relative_error);

    SamplingOptions options_;
    std::vector<float> adjusted_;
    std::vector<Token> recent_;
    std::vector<Candidate> candidates_;
};

}  // namespace quern
