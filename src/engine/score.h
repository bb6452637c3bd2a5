#pragma once

#include <span>
#include <vector>

#include "base/token.h"

namespace quern {

struct TokenScore {
    bool operator==(const TokenScore&) const = default;

    Token token = 0;
    float logprob = 0;
};

/// How likely the model found a token, before temperature, penalties and the rest of sampling.
struct Score : TokenScore {
    /// Stands for minus infinity, which JSON cannot write. A token that a model can read but not write has it.
    static constexpr float kImpossible = -9999;

    static Score of(Token token, std::span<const float> logits, int rival_count);
    bool operator==(const Score&) const = default;

    std::vector<TokenScore> rivals;  ///< The likeliest tokens at its position, in that order. It may be among them.
};

}  // namespace quern
