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
    std::vector<SharedPatches> images{};            ///< One for each image token of the prompt.
    std::optional<std::vector<float>> strengths{};  ///< Of each adapter. Empty for the usual ones.
};

/// A request in progress. Of the prompt, it computes only what its sequence does not already hold.
///
/// Some state can go back only to a snapshot, so it takes them where a next request is likely to branch off: before the
/// prompt's last token, and where this prompt parted from the sequence's past.
class Generation {
public:
    enum class Status { Running, Ended, ReachedLimit, ContextFull, Failed };

    Generation(const Engine& engine, Sequence& sequence, Request request);

    Status status() const { return status_; }
    int prompt_tokens() const { return prompt_tokens_; }
    int cached_tokens() const { return cached_tokens_; }
    /// The tokens sampled so far. If the status is Ended, the last is the end token.
    std::span<const Token> output() const { return std::span(tokens_).subspan(prompt_tokens_); }

    /// Runs one batch for those that are Running. Each gains a token, unless it is still reading its prompt. One that
    /// cannot be sampled has Failed, and its error is thrown once the others have their tokens.
    static void step(Engine& engine, std::span<Generation> generations);

private:
    Engine::Input next_input(const Engine& engine);
    void accept(std::span<const float> logits, int context);

    Sequence* sequence_;
    std::vector<Token> tokens_;  // the prompt, then the output; the sequence holds a prefix
    std::vector<SharedPatches> images_;
    int prompt_tokens_;
    int shared_tokens_ = 0;  // with what the sequence held
    int cached_tokens_ = 0;
    std::optional<int> max_tokens_;
    std::vector<Token> end_tokens_;
    Sampler sampler_;
    Status status_;
};

}  // namespace quern
