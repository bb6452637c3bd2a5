// Drafts with a smaller model, in an engine of its own. That reads a text only when a draft is wanted, so it costs
// nothing while drafting does not pay.
#include <algorithm>
#include <cmath>
#include <list>

#include "engine/drafting/drafter.h"

namespace quern {

namespace {

/// So many unread tokens can go in the same step as a first guess.
constexpr int kShortBacklog = 20;

class ModelDrafter : public Drafter {
public:
    ModelDrafter(const EnginePlan& target, std::unique_ptr<Engine> small)
        : engine_(std::move(small)),
          cost_(static_cast<double>(engine_->weight_bytes()) / static_cast<double>(target.weight_bytes())),
          logits_(target.vocabulary(), -HUGE_VALF) {}

    double likely_cost() const override { return cost_; }

    void prepare(std::span<Draft* const> drafts) override {
        in_use_ = 0;
        for (Draft* draft : drafts.first(std::min(drafts.size(), kSequences))) {
            if (std::ssize(draft->text) > engine_->context()) continue;
            const std::vector<Token> known = readable(std::span(draft->text).first(draft->text.size() - 1));
            Sequence& sequence = take_sequence(known);
            Engine::Input backlog{&sequence, std::span(known).subspan(sequence.length()), Engine::Logits::None};
            if (backlog.tokens.size() > kShortBacklog && make_room({&backlog, 1})) engine_->step({&backlog, 1}, {});
            if (backlog.tokens.size() <= kShortBacklog) draft->sequence = &sequence;
        }
    }

    std::vector<std::optional<Guess>> guess(std::span<Draft* const> drafts) override {
        std::vector<std::vector<Token>> unread(drafts.size());
        std::vector<size_t> ready;
        std::vector<Engine::Input> inputs;
        for (size_t i = 0; i < drafts.size(); ++i) {
            Sequence* sequence = drafts[i]->sequence;
            if (sequence == nullptr || std::ssize(drafts[i]->text) > engine_->context()) continue;
            // What follows is guessed.
            if (drafts[i]->length() == 1 && engine_->needs_snapshots()) sequence->snapshot();
            unread[i] = readable(std::span(drafts[i]->text).subspan(sequence->length()));
            inputs.push_back({sequence, unread[i]});
            ready.push_back(i);
        }
        std::vector<std::optional<Guess>> guesses(drafts.size());
        if (inputs.empty() || !make_room(inputs)) return guesses;
        engine_->step(inputs, [&](size_t input, int /*position*/, std::span<const float> logits) {
            // Models of one family often pad their vocabularies to different sizes.
            std::copy_n(logits.begin(), std::min(logits.size(), logits_.size()), logits_.begin());
            const Draft& draft = *drafts[ready[input]];
            guesses[ready[input]] = Guess::from_logits(*draft.generation, draft.text, logits_);
        });
        return guesses;
    }

private:
    static constexpr size_t kSequences = EnginePlan::kDraftSequences;

    /// With token 0 in place of images, and of whatever else the small model lacks.
    std::vector<Token> readable(std::span<const Token> text) const {
        std::vector<Token> tokens(text.begin(), text.end());
        const Token image = engine_->senses().tower_token().value_or(0);
        std::ranges::replace_if(
            tokens, [&](Token token) { return token >= engine_->input_tokens() || token == image; }, 0);
        return tokens;
    }

    /// The one that has most of this text, cut back to that. It joins those in use, at the front of the list.
    Sequence& take_sequence(std::span<const Token> text) {
        const auto shared_by = [&](const Sequence& sequence) { return sequence.shared_length({text}); };
        const auto free = std::next(sequences_.begin(), in_use_++);
        const auto best = std::ranges::max_element(free, sequences_.end(), {}, shared_by);
        if (best == sequences_.end()) return sequences_.emplace_front(engine_->new_sequence());
        if (best->length() - shared_by(*best) > DraftOptions::kMostTokens) {
            sequences_.push_front(best->fork());  // the rest is another conversation's
        } else {
            sequences_.splice(sequences_.begin(), sequences_, best);
        }
        if (sequences_.size() > kSequences) sequences_.pop_back();
        std::ignore = sequences_.front().truncate(shared_by(sequences_.front()));
        return sequences_.front();
    }

    bool make_room(std::span<const Engine::Input> inputs) {
        while (!engine_->make_room_for(inputs)) {
            if (std::ssize(sequences_) == in_use_) return false;
            sequences_.pop_back();
        }
        return true;
    }

    std::unique_ptr<Engine> engine_;
    double cost_;
    std::vector<float> logits_;
    std::list<Sequence> sequences_;  // most recently used first
    int in_use_ = 0;                 // in this step
};

}  // namespace

std::unique_ptr<Drafter> make_model_drafter(const EnginePlan& target, std::unique_ptr<Engine> small) {
    return std::make_unique<ModelDrafter>(target, std::move(small));
}

}  // namespace quern
