#include "engine/generation.h"

#include <algorithm>

#include "base/error.h"

namespace quern {

Generation::Generation(const Engine& engine, Sequence& sequence, Request request)
    : sequence_(&sequence),
      tokens_(std::move(request.prompt)),
      prompt_tokens_(static_cast<int>(tokens_.size())),
      max_tokens_(request.max_tokens),
      end_tokens_(std::move(request.end_tokens)),
      sampler_(std::move(request.sampling), engine.vocabulary()),
      status_(max_tokens_ == 0 ? Status::ReachedLimit : Status::Running) {
    if (tokens_.empty()) fail("the prompt is empty; give it some text");
    engine.check(0, tokens_);
    // The last token is computed again even if the sequence holds it, because its logits are needed.
    const auto reusable = std::span<const Token>(tokens_).first(tokens_.size() - 1);
    cached_tokens_ = static_cast<int>(std::ranges::mismatch(reusable, sequence.tokens()).in1 - reusable.begin());
    sequence.truncate(cached_tokens_);
}

void Generation::step(Engine& engine, std::span<Generation> generations) {
    std::vector<Engine::Input> inputs;
    inputs.reserve(generations.size());
    for (const Generation& generation : generations) {
        const auto pending = std::span(generation.tokens_).subspan(generation.sequence_->length());
        inputs.push_back(
            {generation.sequence_, pending.first(generation.status_ == Status::Running ? pending.size() : 0)});
    }
    engine.step(inputs, [&](size_t input, int /*position*/, std::span<const float> logits) {
        generations[input].accept(logits, engine.context());
    });
}

void Generation::accept(std::span<const float> logits, int context) {
    tokens_.push_back(sampler_.sample(logits, tokens_));
    if (std::ranges::count(end_tokens_, tokens_.back()) > 0) {
        status_ = Status::Ended;
    } else if (max_tokens_ == std::ssize(output())) {
        status_ = Status::ReachedLimit;
    } else if (std::ssize(tokens_) > context) {
        status_ = Status::ContextFull;
    }
}

}  // namespace quern
