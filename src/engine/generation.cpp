#include "engine/generation.h"

#include <algorithm>
#include <exception>

#include "base/error.h"

namespace quern {

namespace {

/// How far the sequence holds the same tokens and images.
int shared_length(const Sequence& sequence, std::span<const Token> tokens, std::span<const SharedPatches> images) {
    const auto length = static_cast<int>(std::ranges::mismatch(tokens, sequence.tokens()).in1 - tokens.begin());
    for (size_t i = 0; const auto& [position, state] : sequence.images()) {
        if (position >= length) break;
        if (!same_content(images[i++], state->key.patches)) return position;
    }
    return length;
}

}  // namespace

Generation::Generation(const Engine& engine, Sequence& sequence, Request request)
    : sequence_(&sequence),
      tokens_(std::move(request.prompt)),
      images_(std::move(request.images)),
      prompt_tokens_(static_cast<int>(tokens_.size())),
      max_tokens_(request.max_tokens),
      end_tokens_(std::move(request.end_tokens)),
      sampler_(std::move(request.sampling), engine.vocabulary()),
      status_(max_tokens_ == 0 ? Status::ReachedLimit : Status::Running) {
    if (tokens_.empty()) fail("the prompt is empty; give it some text");
    engine.check(0, tokens_, images_.size());
    const std::vector<float>& strengths = request.strengths ? *request.strengths : engine.usual_strengths();
    engine.check_strengths(strengths);
    sequence.set_strengths(strengths);
    // The last token is computed again even if the sequence holds it, because its logits are needed.
    shared_tokens_ = shared_length(sequence, std::span(tokens_).first(tokens_.size() - 1), images_);
    cached_tokens_ = sequence.truncate(shared_tokens_);
}

Engine::Input Generation::next_input(const Engine& engine) {
    const int done = sequence_->length();
    if (status_ != Status::Running) return {sequence_, {}};
    const auto images = std::span(images_).subspan(sequence_->images().size());
    if (engine.needs_snapshots()) {
        for (const int stop : {shared_tokens_, prompt_tokens_ - 1}) {
            if (done == stop) sequence_->snapshot();
            if (done >= stop) continue;
            const auto part = std::span(tokens_).first(stop).subspan(done);
            return {sequence_, part, Engine::Logits::None, images.first(engine.count_images(part))};
        }
    }
    return {sequence_, std::span(tokens_).subspan(done), Engine::Logits::Last, images};
}

void Generation::step(Engine& engine, std::span<Generation> generations) {
    std::vector<Engine::Input> inputs;
    inputs.reserve(generations.size());
    for (Generation& generation : generations) inputs.push_back(generation.next_input(engine));
    std::exception_ptr failure;
    engine.step(inputs, [&](size_t input, int /*position*/, std::span<const float> logits) {
        try {
            generations[input].accept(logits, engine.context());
        } catch (const Error&) {
            generations[input].status_ = Status::Failed;
            failure = std::current_exception();
        }
    });
    if (failure) std::rethrow_exception(failure);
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
