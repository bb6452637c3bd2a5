// Drafts with the predictor in the model's own graph (graph/predictor.h).
#include <algorithm>

#include "engine/drafting/drafter.h"

namespace quern {

namespace {

class PredictorDrafter : public Drafter {
public:
    explicit PredictorDrafter(Engine& engine)
        : engine_(engine), has_cache_(engine.capacity().state.drafts_have_cache) {}

    double likely_cost() const override { return 0.15; }

    void prepare(std::span<Draft* const> drafts) override {
        for (Draft* draft : drafts) {
            const Generation::LastFeatures& last = draft->generation->last_features;
            if (last.position + 2 == draft->start()) draft->features = last.values;
        }
    }

    std::vector<std::optional<Guess>> guess(std::span<Draft* const> drafts) override {
        std::vector<size_t> ready;
        std::vector<Engine::DraftInput> inputs;
        for (size_t i = 0; i < drafts.size(); ++i) {
            const Draft& draft = *drafts[i];
            Sequence& sequence = draft.generation->sequence();
            if (draft.features.empty() || (has_cache_ && !engine_.state().reserve_ahead(sequence, draft.length() + 1)))
                continue;
            // With no cache of its own, a predictor stays at one position.
            const int position = sequence.length() + (has_cache_ ? draft.length() : 0);
            inputs.push_back({&sequence, position, std::span(draft.text).last(1), {draft.features.data(), 0}, true});
            ready.push_back(i);
        }
        std::vector<std::optional<Guess>> guesses(drafts.size());
        const ConstView results = engine_.predict(inputs);
        for (int row = 0; const size_t i : ready) {
            Draft& draft = *drafts[i];
            const std::span logits(results.row(row++), engine_.vocabulary());
            guesses[i] = Guess::from_logits(*draft.generation, draft.text, logits);
            std::copy_n(std::to_address(logits.end()), draft.features.size(), draft.features.begin());
        }
        return guesses;
    }

    /// Fills the predictor's cache from the model's true features, over what drafting wrote there from its own.
    void follow(std::span<Generation* const> generations) override {
        std::vector<Engine::DraftInput> inputs;
        earlier_.clear();
        engine_.read_features([&](size_t input, int position, std::span<const float> features) {
            Sequence& sequence = generations[input]->sequence();
            if (position >= sequence.length()) return;
            Generation::LastFeatures& last = generations[input]->last_features;
            if (has_cache_) {
                // Those of a cached prefix are lost, so the position after one does with zeros.
                if (position == 0 || last.position != position - 1) last.values.assign(features.size(), 0);
                earlier_.insert(earlier_.end(), last.values.begin(), last.values.end());
                if (inputs.empty() || inputs.back().sequence != &sequence)
                    inputs.push_back(
                        {&sequence, position, sequence.tokens().subspan(position), {nullptr, features.size()}});
            }
            last.position = position;
            last.values.assign(features.begin(), features.end());
        });
        for (const float* next = earlier_.data(); Engine::DraftInput & input : inputs)
            input.features.data = std::exchange(next, next + input.tokens.size() * input.features.stride);
        engine_.predict(inputs);
    }

private:
    Engine& engine_;
    bool has_cache_;
    std::vector<float> earlier_;  // a row for each token that is being followed
};

}  // namespace

std::unique_ptr<Drafter> make_predictor_drafter(Engine& engine) { return std::make_unique<PredictorDrafter>(engine); }

}  // namespace quern
