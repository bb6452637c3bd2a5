#include "engine/engine_plan.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/machine.h"
#include "graph/passes.h"

namespace quern {

namespace {

/// Each wanted row costs a whole vocabulary of floats, so a step takes fewer of those than of other rows.
constexpr int kMostWantedRows = 128;

int choose_context(const Model& model, int asked) {
    if (asked > model.position_limit) {
        fail("a context of {} is more than this model's {} positions; ask for fewer tokens", asked,
             model.position_limit);
    }
    return asked > 0 ? asked : model.context;
}

StateLimits choose_limits(const Model& model, const EngineOptions& options, int context) {
    QUERN_ASSERT(options.batch > 0 && options.sequences > 0);
    const bool is_encoder = std::ranges::any_of(model.graph.caches, &CacheSpec::sees_ahead);
    BatchLimits batch{is_encoder ? std::max(options.batch, context) : options.batch};
    batch.wanted_rows = model.vocabulary() > 0 ? std::min(batch.rows, kMostWantedRows) : batch.rows;
    if (model.senses.vision) batch.patches = model.senses.vision->patches;
    if (model.senses.source) batch.patches = context;
    return {batch, context, options.sequences, options.images, options.snapshots};
}

void require_budget_for(size_t bytes, size_t memory) {
    if (bytes <= memory) return;
    fail("the model needs at least {} of memory, and the budget is {}; raise --memory, or use a smaller model",
         format_bytes(bytes), format_bytes(memory));
}

std::vector<bool> find_image_adapters(const Model& model) {
    std::vector<bool> found(model.strengths.size());
    for (const Node& node : model.graph.nodes) {
        const auto* strength = std::get_if<op::Strength>(&node.op);
        if (strength != nullptr && node.rows.of == Rows::Of::Patches) found[strength->adapter] = true;
    }
    return found;
}

}  // namespace

EnginePlan::EnginePlan(const Model& model, const EngineOptions& options)
    : context_(choose_context(model, options.context)),
      position_limit_(model.position_limit),
      vocabulary_(model.vocabulary()),
      feature_width_(model.feature_width),
      pooling_(model.pooling),
      input_tokens_(model.input_tokens),
      embedding_width_(model.embedding_width),
      senses_(model.senses),
      most_images_(options.images),
      strengths_(model.strengths),
      adapts_images_(find_image_adapters(model)),
      threads_(options.threads > 0 ? options.threads : default_thread_count()),
      weight_bytes_(matrix_bytes(model.graph)) {
    const StateLimits limits = choose_limits(model, options, context_);
    fit_ = fit_to_gpus(model, options.devices, {limits, options.context == 0, options.kv_type, options.memory});
    if (fit_) {
        adopt_fit(options.memory);
        return;
    }
    capacity_ = {limits.batch, StateLayout::of(model.graph, limits), options.kv_type};
    measure_cpu_state(model.graph, capacity_);
    if (options.memory > 0) fit_into(options.memory, model.graph);
}

void EnginePlan::adopt_fit(size_t memory) {
    capacity_ = fit_->capacity;
    memory_limits_context_ = fit_->limits.context < context_;
    context_ = fit_->limits.context;
    most_images_ = fit_->limits.images;
    fixed_bytes_ = fit_->footprints[Placement::kCpu].total();
    if (memory > 0) require_budget_for(fixed_bytes_, memory);
}

void EnginePlan::fit_into(size_t memory, const Graph& graph) {
    fixed_bytes_ = weight_bytes_ + sizeof(float) * plan_memory(fuse(prune_rows(graph)), capacity_.batch).arena_size;
    for (const StateLayout::Group& group : capacity_.state.groups) {
        if (group.of == CacheSpec::Of::Tower) fixed_bytes_ += group.pages * group.page_bytes;
    }
    const auto needed = [&](int length) { return fixed_bytes_ + state_bytes(length); };
    require_budget_for(needed(1), memory);
    memory_limits_context_ = needed(context_) > memory;
    while (needed(context_) > memory) context_ = (context_ - 1) / kPagePositions * kPagePositions;
    capacity_.state.size_for(memory - fixed_bytes_);
}

void EnginePlan::check_strengths(std::span<const float> strengths) const {
    if (strengths.size() != strengths_.size())
        fail("there are {} strengths for {} adapters; give one for each", strengths.size(), strengths_.size());
    if (!std::ranges::all_of(strengths, [](float strength) { return std::isfinite(strength); }))
        fail("an adapter's strength is NaN or infinite; give an ordinary number");
}

ImageKey EnginePlan::image_key(const SharedPatches& image, std::span<const float> strengths) const {
    ImageKey key{image, std::vector<float>(strengths_.size())};
    for (size_t i = 0; i < strengths_.size(); ++i) key.strengths[i] = adapts_images_[i] ? strengths[i] : 0;
    return key;
}

size_t EnginePlan::count_images(std::span<const Token> tokens) const {
    const std::optional<Token> token = senses_.tower_token();
    return token ? std::ranges::count(tokens, *token) : 0;
}

void EnginePlan::require_logits(bool allows_source) const {
    if (vocabulary_ == 0) pooling_.refuse_to_generate();
    if (senses_.source && !allows_source) fail("this model answers a text, and cannot score one; use a decoder alone");
}

void EnginePlan::require_features() const {
    if (feature_width_ == 0)
        fail("this model has an encoder and a decoder, and gives no embeddings; use its encoder alone");
}

void EnginePlan::check(int position, std::span<const Token> tokens, size_t images, size_t earlier_images) const {
    const size_t length = position + tokens.size();
    if (std::cmp_greater(length, context_)) {
        const char* flag = memory_limits_context_ && !fit_ ? " or raise --memory" : " or raise -c";
        throw PromptTooLong(fmt::format("the prompt has {} tokens, but the context holds {}; shorten it{}", length,
                                        context_, std::cmp_less_equal(length, position_limit_) ? flag : ""),
                            length, context_);
    }
    if (reads_whole_texts() && position > 0 && !tokens.empty())
        fail("an encoder reads a text whole, and cannot add to it; start a new sequence");
    for (const Token token : tokens) {
        if (token < 0 || (token >= input_tokens_ && (token != senses_.source || images == 0))) {
            fail("token {} is outside the model's vocabulary; use ids from 0 to {}", token, input_tokens_ - 1);
        }
    }
    if (images > 0 && !senses_.source) senses_.require_vision();
    if (count_images(tokens) != images) {
        fail("the prompt has {} image tokens for {} images; give one token for each", count_images(tokens), images);
    }
    if (std::cmp_greater(earlier_images + images, most_images_))
        fail("the prompt has {} images, but there is room for {}; use fewer", earlier_images + images, most_images_);
}

}  // namespace quern
