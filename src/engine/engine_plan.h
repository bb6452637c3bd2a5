#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/engine_options.h"
#include "engine/spread.h"
#include "models/model.h"

namespace quern {

/// What an engine will take and need, which is known before any weight is loaded. Any thread may read it.
class EnginePlan {
public:
    /// How many texts a draft model keeps.
    static constexpr int kDraftSequences = 4;

    EnginePlan(const Model& model, const EngineOptions& options);

    int context() const { return context_; }
    /// Before any cut for want of memory. The graph is fitted to this, so that memory changes no result.
    int asked_context() const { return asked_context_; }
    bool memory_limits_context() const { return context_ < asked_context_; }
    /// 0 for a model that only embeds or ranks.
    int vocabulary() const { return vocabulary_; }
    int input_tokens() const { return input_tokens_; }
    /// 0 for a model that was loaded only to generate.
    int feature_width() const { return feature_width_; }
    const Pooling& pooling() const { return pooling_; }
    /// An encoder's sequence is one whole text, which no later step can add to or reuse.
    bool reads_whole_texts() const { return capacity_.state.sees_ahead(); }
    /// Refuses a model that has no logits, or that gives them only after a separate source text.
    void require_logits(bool allows_source) const;
    void require_features() const;
    int embedding_width() const { return embedding_width_; }
    const Senses& senses() const { return senses_; }
    int threads() const { return threads_; }
    const Capacity& capacity() const { return capacity_; }
    bool needs_snapshots() const { return capacity_.state.needs_snapshots(); }

    /// Empty if everything is on the CPU.
    const std::optional<Fit>& fit() const { return fit_; }
    /// Empty if everything is in this process.
    const std::optional<Spread>& spread() const { return spread_; }
    /// With either of those, the state has its room from the start, and takes no more of the budget as it fills.
    bool has_fixed_state() const { return fit_ || spread_; }
    /// A GPU's results depend on the batch.
    bool uses_gpu() const { return gpu_bytes() > 0; }
    size_t gpu_bytes() const { return fit_ ? fit_->gpu_bytes() : spread_ ? spread_->gpu_bytes : 0; }

    size_t weight_bytes() const { return weight_bytes_; }
    /// What the host's memory holds however little state is in use: a cache of experts and a draft model too.
    size_t fixed_bytes() const { return fixed_bytes_; }
    /// For that and the state. 0 for none.
    size_t budget() const { return budget_; }
    /// 0 unless experts stay on disk.
    size_t expert_cache_bytes() const { return expert_cache_bytes_; }
    /// The state's part of the budget, which that cache also gets for as long as the state does not need it.
    size_t lent_bytes() const { return lent_bytes_; }
    /// What some state adds to that.
    size_t added_bytes(const StateAmount& amount) const {
        return has_fixed_state() ? 0 : capacity_.state.bytes_of(amount);
    }
    /// The most state that a sequence of this length needs, without its images and the tokens that it shares.
    StateAmount state_for(int length, int shared = 0) const {
        return capacity_.state.amount_for(length, capacity_.batch.rows, shared);
    }
    size_t state_bytes(int length) const { return added_bytes(state_for(length)); }

    bool has_predictor() const { return capacity_.batch.guesses > 0; }
    /// Null without a draft model.
    const EnginePlan* draft_plan() const { return draft_plan_.get(); }
    /// In one step.
    int most_drafted() const {
        return capacity_.state.slots > 0 ? DraftOptions::kMostWithSlots : DraftOptions::kMostTokens;
    }

    /// The strength that each adapter was loaded with, in the order of loading.
    const std::vector<float>& usual_strengths() const { return strengths_; }
    /// Refuses anything but one finite number for each adapter.
    void check_strengths(std::span<const float> strengths) const;
    ImageKey image_key(const SharedPatches& image, std::span<const float> strengths) const;

    int most_images() const { return most_images_; }
    /// An encoder's source counts as an image.
    size_t count_images(std::span<const Token> tokens) const;
    void check_length(size_t length) const;
    /// Refuses tokens that are outside the vocabulary, that would run past the context from `position`, or that do not
    /// have one image token for each of the `images`.
    void check_input(int position, std::span<const Token> tokens, size_t images, size_t earlier_images = 0) const;

protected:
    EngineOptions options_for_draft_model(const EngineOptions& options) const;

private:
    void plan_draft_model(const EngineOptions& options);
    /// Each returns what the CPU's experts take.
    ExpertBytes plan_within_budget(const Model& model, const EngineOptions& options);
    ExpertBytes plan_for_cpu(const Graph& graph, const EngineOptions& options, const StateLimits& limits);
    ExpertBytes adopt_fit(const EngineOptions& options);
    ExpertBytes adopt_spread(Spread spread);
    /// In place of the experts, the cache gets what is left beside `state` more bytes, unless that would hold them all.
    void leave_experts_on_disk(ExpertBytes experts, size_t state, const EngineOptions& options);
    void require_budget_for(size_t bytes) const;

    int asked_context_;
    int context_ = 0;
    int position_limit_;
    int vocabulary_;
    int feature_width_;
    Pooling pooling_;
    int input_tokens_;
    int embedding_width_;
    Senses senses_;
    int most_images_;
    std::vector<float> strengths_;
    std::vector<bool> adapts_images_;  // by adapter

    int threads_;
    size_t weight_bytes_;
    size_t fixed_bytes_ = 0;
    size_t budget_;
    size_t expert_cache_bytes_ = 0;
    size_t lent_bytes_ = 0;
    std::shared_ptr<const EnginePlan> draft_plan_;
    size_t draft_bytes_ = 0;  // of the host's memory
    Capacity capacity_;
    std::optional<Fit> fit_;
    std::optional<Spread> spread_;
};

/// A prompt that is longer than the context.
class PromptTooLong : public Error {
public:
    PromptTooLong(const std::string& message, size_t length, int limit)
        : Error(message), tokens(length), context(limit) {}

    size_t tokens;
    int context;
};

}  // namespace quern
