#include "engine/generation.h"

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/rounding.h"
#include "engine/drafting/drafting.h"

namespace quern {

Generation::Generation(const EnginePlan& plan, Request request)
    : plan_(&plan),
      tokens_(std::move(request.prompt)),
      images_(std::move(request.images)),
      strengths_(request.strengths.value_or(plan.usual_strengths())),
      embeddings_(std::move(request.embeddings)),
      prompt_tokens_(static_cast<int>(tokens_.size())),
      second_text_(request.second_text),
      stops_(request.boundaries.begin(), request.boundaries.end()),
      max_tokens_(request.max_tokens),
      end_tokens_(std::move(request.end_tokens)),
      guide_(std::move(request.guide)),
      rivals_(request.rivals),
      scores_prompt_(request.scores_prompt && rivals_),
      reuses_state_(request.reuses_state && embeddings_.empty()) {
    if (tokens_.empty()) fail("the prompt is empty; give it some text");
    if (guide_ && guide_->has_grammar() && end_tokens_.empty())
        fail(
            "a constrained reply needs an end token, and this model has none or they are ignored; leave out the "
            "constraint");
    plan.check_input(0, tokens_, images_.size());
    plan.check_strengths(strengths_);
    if (request.pools) {
        pooler_.emplace(plan, prompt_tokens_);
    } else {
        plan.require_logits(/*allows_source=*/!scores_prompt_);
        sampler_.emplace(std::move(request.sampling), plan.vocabulary());
    }
    if (plan.senses().source) hand_prompt_to_encoder(*plan.senses().source);
    stop_at(prompt_tokens_ - 1);
}

void Generation::hand_prompt_to_encoder(Token source) {
    if (!images_.empty()) plan_->senses().require_vision();
    if (!embeddings_.empty()) fail("a model with an encoder and a decoder takes no embeddings; give it tokens");
    source_tokens_ = std::exchange(prompt_tokens_, 1);
    images_ = {std::make_shared<const Patches>(Patches::of_text(std::exchange(tokens_, {source})))};
    stops_.clear();
}

Generation::Generation(const EnginePlan& plan, Sequence& sequence, Request request)
    : Generation(plan, std::move(request)) {
    resume(sequence);
}

Prefix Generation::reusable_prefix() const {
    if (pooler_) return {tokens().first(plan_->reads_whole_texts() ? 0 : pooler_->first_needed()), images_, strengths_};
    const bool starts_afresh = is_scoring_prompt() || (!reuses_state_ && output().empty());
    return {tokens().first(starts_afresh ? scored_ : tokens_.size() - 1), images_, strengths_};
}

void Generation::resume(Sequence& sequence) {
    sequence_ = &sequence;
    sequence.set_strengths(strengths_);
    const int shared = sequence.shared_length(reusable_prefix());
    stop_at(shared);
    last_stop_ = 0;
    cached_tokens_ = sequence.truncate(shared);
}

int Generation::pass_stop() {
    const int done = sequence_->length();
    if (stops_.contains(done) || done % kSnapshotInterval == 0) {
        // Under pressure a snapshot is dropped before the next step, and must then stay dropped.
        if (std::exchange(last_stop_, done) != done) sequence_->snapshot(!stops_.contains(done));
    }
    stops_.erase(stops_.begin(), stops_.upper_bound(done));
    return next_stop();
}

int Generation::next_stop() const {
    const int routine = round_up(sequence_->length() + 1, kSnapshotInterval);
    const auto stop = stops_.upper_bound(sequence_->length());
    return stop == stops_.end() ? routine : std::min(routine, *stop);
}

int Generation::room_for_draft() const {
    int end = plan_->needs_snapshots() ? std::min(plan_->context(), next_stop()) : plan_->context();
    if (max_tokens_) end = static_cast<int>(std::min<int64_t>(end, int64_t{prompt_tokens_} + *max_tokens_ - 1));
    return end - static_cast<int>(tokens_.size());
}

Engine::Input Generation::next_input(int most) {
    if (status_ != Status::Running) return {sequence_, {}};
    const int done = sequence_->length();
    int count = plan_->reads_whole_texts() && most > 0 ? unread_tokens() : std::min(most, unread_tokens());
    if (plan_->needs_snapshots()) count = std::min(count, pass_stop() - done);
    std::span<const float> embeddings;
    if (!embeddings_.empty() && done < prompt_tokens_) {
        count = std::min(count, prompt_tokens_ - done);
        const size_t width = plan_->embedding_width();
        embeddings = std::span(embeddings_).subspan(done * width, count * width);
    }

    Engine::Logits wanted = count == unread_tokens() ? Engine::Logits::Last : Engine::Logits::None;
    if (is_scoring_prompt()) wanted = Engine::Logits::All;
    if (pooler_) wanted = pooler_->wanted(count == unread_tokens());
    const std::span<const Token> part = tokens().subspan(done, count);
    const auto images = std::span(images_).subspan(sequence_->images().size(), plan_->count_images(part));
    return {sequence_, part, wanted, images, embeddings, pools(), second_text_};
}

void Generation::accept(int position, std::span<const float> logits) {
    try {
        if (pooler_) {
            pool(position, logits);
        } else if (position + 1 == std::ssize(tokens_)) {
            add_token(logits);
        } else if (is_scoring_prompt() && position == scored_) {
            scores_.push_back(Score::of(tokens_[++scored_], logits, *rivals_));
        }
    } catch (const Error&) {
        status_ = Status::Failed;
        throw;
    }
}

void Generation::pool(int position, std::span<const float> features) {
    pooler_->add(position, features);
    if (!pooler_->is_done()) return;
    pooled_ = pooler_->result();
    status_ = Status::ReachedLimit;
}

Token Generation::would_sample(std::span<const float> logits, std::span<const Token> text) {
    return sampler_->sample(logits, source_tokens_ > 0 ? text.subspan(prompt_tokens_) : text);
}

Token Generation::choose(std::span<const float> logits) {
    if (!guide_) return would_sample(logits, tokens_);
    const std::optional<Token> forced = guide_->forced();
    const Token token = forced ? *forced : would_sample(guide_->restrict(logits, end_tokens_), tokens_);
    if (std::ranges::count(end_tokens_, token) == 0) guide_->accept(token);
    return token;
}

void Generation::add_token(std::span<const float> logits) {
    if (max_tokens_ == 0) {
        status_ = Status::ReachedLimit;
        return;
    }
    const Token token = choose(logits);
    if (rivals_) scores_.push_back(Score::of(token, logits, *rivals_));
    tokens_.push_back(token);
    if (std::ranges::count(end_tokens_, token) > 0) {
        status_ = Status::Ended;
    } else if (max_tokens_ == std::ssize(output())) {
        status_ = Status::ReachedLimit;
    } else if (std::ssize(tokens_) > plan_->context()) {
        status_ = Status::ContextFull;
    }
}

void Generation::step(Engine& engine, std::span<Generation> generations, const std::function<void()>& after_logits) {
    std::vector<Generation*> all;
    std::vector<Engine::Input> inputs;
    for (Generation& generation : generations) {
        all.push_back(&generation);
        inputs.push_back(generation.next_input());
    }
    int most_drafted = 0;
    if (engine.make_room_for(inputs)) {
        const StateAmount needed = engine.state_needed(inputs);
        most_drafted =
            engine.drafting().most_that_fit(all, [&](StateAmount extra) { return engine.has_room(extra += needed); });
    }
    std::exception_ptr failure;
    engine.drafting().step(all, inputs, most_drafted, [&](size_t input, int position, std::span<const float> logits) {
        try {
            generations[input].accept(position, logits);
            if (after_logits) after_logits();
        } catch (const Error&) {
            failure = std::current_exception();
        }
    });
    if (failure) std::rethrow_exception(failure);
}

}  // namespace quern
