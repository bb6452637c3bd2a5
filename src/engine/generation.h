#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/sampler.h"

namespace quern {

struct Request {
    std::vector<Token> prompt;
    std::optional<int> max_tokens;  ///< Empty for as many as fit.
    SamplingOptions sampling;
    std::vector<Token> end_tokens;
};

/// A request in progress. Of the prompt, it computes only what its sequence does not already hold.
class Generation {
public:
    enum class Status { Running, Ended, ReachedLimit, ContextFull };

    Generation(const Engine& engine, Sequence& sequence, Request request);

    Status status() const { return status_; }
    int prompt_tokens() const { return prompt_tokens_; }
    int cached_tokens() const { return cached_tokens_; }
    /// The tokens sampled so far. If the status is Ended, the last is the end token.
    std::span<const Token> output() const { return std::span(tokens_).subspan(prompt_tokens_); }

    /// Runs one batch for those that are Running. Each gains a token, unless it is still reading its prompt.
    static void step(Engine& engine, std::span<Generation> generations);

private:
    void accept(std::span<const float> logits, int context);

    Sequence* sequence_;
    std::vector<Token> tokens_;  // the prompt, then the output; the sequence holds a prefix
    int prompt_tokens_;
    int cached_tokens_ = 0;
    std::optional<int> max_tokens_;
    std::vector<Token> end_tokens_;
    Sampler sampler_;
    Status status_;
};

}  // namespace quern
