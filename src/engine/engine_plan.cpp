#include "engine/engine_plan.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/finite.h"
#include "base/machine.h"
#include "graph/passes.h"
#include "graph/predictor.h"
#include "graph/weight_bytes.h"

namespace quern {

namespace {

/// Each wanted row costs a whole vocabulary of floats, so a step takes fewer of those than of other rows.
constexpr int kMostWantedRows = 128;
/// With experts on disk, the room is better spent on their cache.
constexpr int kFewWantedRows = 32;
/// Experts go to disk rather than cut the context to less than this, or than what was asked for.
constexpr int kUsableContext = 4096;
/// A draft model's state gets up to this part of a budget.
constexpr size_t kPartForDraftState = 16;

int choose_context(const Model& model, int asked) {
    if (asked > model.position_limit) {
        fail("a context of {} is more than this model's {} positions; ask for fewer tokens", asked,
             model.position_limit);
    }
    return asked > 0 ? asked : model.context;
}

StateLimits choose_limits(const Model& model, const EngineOptions& options, int context) {
    QUERN_ASSERT(options.batch > 0 && options.sequences > 0);
    BatchLimits batch{model.graph.is_encoder() ? std::max(options.batch, context) : options.batch};
    batch.wanted_rows = model.vocabulary() > 0 ? std::min(batch.rows, kMostWantedRows) : batch.rows;
    if (model.senses.vision) batch.patches = model.senses.vision->patches;
    if (model.senses.source) batch.patches = context;
    if (has_grafted_predictor(model.graph)) batch.guesses = std::min(batch.wanted_rows, DraftOptions::kMostSequences);
    const bool drafts = options.draft.looks_up || options.draft.model || batch.guesses > 0;
    return {batch,          context,           options.sequences,
            options.images, options.snapshots, drafts ? DraftOptions::kMostWithSlots : 0};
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
    : asked_context_(choose_context(model, options.context)),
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
      weight_bytes_(matrix_bytes(model.graph)),
      budget_(options.memory) {
    const ExpertBytes experts = plan_within_budget(model, options);
    if (budget_ > 0 || experts.resident == 0 || options.quantizes_at_load || fixed_bytes_ <= usual_memory_budget())
        return;
    budget_ = usual_memory_budget();
    plan_within_budget(model, options);
}

ExpertBytes EnginePlan::plan_within_budget(const Model& model, const EngineOptions& options) {
    context_ = asked_context_;
    const StateLimits limits = choose_limits(model, options, context_);
    DeviceOptions devices = options.devices;
    if (options.draft.model) plan_draft_model(options);
    const Fit* draft_fit = draft_plan_ && draft_plan_->fit_ ? &*draft_plan_->fit_ : nullptr;
    const int device_count = draft_fit != nullptr ? draft_fit->placement.device_count() : 0;
    if (draft_fit != nullptr) devices.reserved.resize(device_count);
    for (int device = 1; device < device_count; ++device)
        devices.reserved[device] += draft_fit->footprints[device].total();

    const size_t host_bytes = budget_ > draft_bytes_ ? budget_ - draft_bytes_ : budget_;
    const FitRequest request{limits, options.context == 0, options.kv_type, host_bytes};
    if (options.cluster != nullptr)
        return adopt_spread(spread_over(*options.cluster, model, request, devices.shared_contexts, draft_bytes_));
    fit_ = fit_to_gpus(model, devices, request);
    if (!fit_) return plan_for_cpu(model.graph, options, limits);
    for (int device = 1; device < device_count; ++device)
        fit_->footprints[device].working += draft_fit->footprints[device].total();
    return adopt_fit(options);
}

EngineOptions EnginePlan::options_for_draft_model(const EngineOptions& options) const {
    EngineOptions own;
    own.threads = options.threads;
    own.context = std::min(context_, options.draft.model->context);
    own.sequences = kDraftSequences;
    own.batch = options.batch;
    own.kv_type = options.kv_type;
    own.instruction_set = options.instruction_set;
    own.locks_weights = options.locks_weights;
    if (options.devices.gpus.empty()) return own;
    // A GPU's memory is all taken at load, and the model needs it more.
    own.devices.gpus = options.devices.gpus;
    own.devices.reserved = options.devices.reserved;
    own.context = std::min(own.context, options.context > 0 ? options.context : kUsableContext);
    own.sequences = 1;
    return own;
}

void EnginePlan::plan_draft_model(const EngineOptions& options) {
    EngineOptions own = options_for_draft_model(options);
    EnginePlan plan(*options.draft.model, own);
    plan.require_logits(/*allows_source=*/false);
    if (budget_ > 0 && !plan.fit_) {
        const size_t most = kDraftSequences * plan.state_bytes(plan.context());
        own.memory = plan.fixed_bytes() + std::clamp(budget_ / kPartForDraftState, plan.state_bytes(1), most);
        plan = EnginePlan(*options.draft.model, own);
    }
    draft_bytes_ = std::max(plan.fixed_bytes(), plan.budget());
    draft_plan_ = std::make_shared<const EnginePlan>(std::move(plan));
}

ExpertBytes EnginePlan::adopt_fit(const EngineOptions& options) {
    capacity_ = fit_->capacity;
    context_ = fit_->limits.context;
    most_images_ = fit_->limits.images;
    const Footprint& host = fit_->footprints[Placement::kCpu];
    fixed_bytes_ = host.total() + draft_bytes_;
    if (budget_ > 0 && fixed_bytes_ > budget_) leave_experts_on_disk(host.experts, 0, options);
    require_budget_for(fixed_bytes_);
    return host.experts;
}

ExpertBytes EnginePlan::adopt_spread(Spread spread) {
    capacity_ = spread.capacity;
    context_ = spread.limits.context;
    most_images_ = spread.limits.images;
    fixed_bytes_ = spread.host_bytes + draft_bytes_;
    spread_ = std::move(spread);
    require_budget_for(fixed_bytes_);
    return {};
}

ExpertBytes EnginePlan::plan_for_cpu(const Graph& graph, const EngineOptions& options, const StateLimits& limits) {
    capacity_ = {limits.batch, StateLayout::of(graph, limits), options.kv_type};
    measure_cpu_state(graph, capacity_);
    const Graph fused = fuse(prune_rows(graph));
    fixed_bytes_ = weight_bytes_ + draft_bytes_ + measure_cpu_work(fused, capacity_.batch);
    for (const StateLayout::Group& group : capacity_.state.groups) {
        if (group.of == CacheSpec::Of::Tower) fixed_bytes_ += group.pages * group.page_bytes;
    }
    const ExpertBytes experts = measure_experts(graph);
    if (budget_ == 0) return experts;

    const size_t usable = state_bytes(options.context > 0 ? context_ : std::min(context_, kUsableContext));
    if (experts.resident > 0 && fixed_bytes_ + usable > budget_) {
        fixed_bytes_ -= measure_cpu_work(fused, capacity_.batch);
        capacity_.batch.wanted_rows =
            vocabulary_ > 0 ? std::min(limits.batch.wanted_rows, kFewWantedRows) : limits.batch.rows;
        fixed_bytes_ += measure_cpu_work(fused, capacity_.batch);
        const size_t left = budget_ - std::min(budget_, fixed_bytes_ - experts.resident);
        const size_t wished =
            options.context > 0 ? options.sequences * state_bytes(context_) : std::max(usable, left / 8);
        leave_experts_on_disk(experts, std::max(std::min(wished, left / 2), state_bytes(1)), options);
    }
    const auto needed = [&](int length) { return fixed_bytes_ + state_bytes(length); };
    require_budget_for(needed(1));
    while (needed(context_) > budget_) context_ = (context_ - 1) / kPagePositions * kPagePositions;
    capacity_.state.size_for(budget_ - fixed_bytes_);
    // Locked memory cannot be given back.
    if (expert_cache_bytes_ > 0 && !options.shares_budget && !options.locks_weights)
        lent_bytes_ = budget_ - fixed_bytes_;
    return experts;
}

void EnginePlan::leave_experts_on_disk(ExpertBytes experts, size_t state, const EngineOptions& options) {
    const size_t others = fixed_bytes_ - experts.resident;
    const size_t cache = std::max(budget_ - std::min(budget_, others + state), experts.least_cache);
    if (cache >= experts.resident) return;
    if (options.quantizes_at_load && fixed_bytes_ > budget_) {
        fail(
            "the model needs {} of memory, the budget is {}, and with --quant its experts cannot stay on disk; write "
            "the model with 'quern quantize' first",
            format_bytes(fixed_bytes_), format_bytes(budget_));
    }
    if (options.quantizes_at_load) return;
    expert_cache_bytes_ = cache;
    fixed_bytes_ = others + cache;
}

void EnginePlan::require_budget_for(size_t bytes) const {
    if (budget_ == 0 || bytes <= budget_) return;
    fail(
        "the model needs at least {} of memory{}, and the budget is {}; raise --memory, {}or use a smaller --chunk or "
        "model",
        format_bytes_beside(bytes, budget_), expert_cache_bytes_ > 0 ? ", even with its experts on disk" : "",
        format_bytes_beside(budget_, bytes), has_predictor() || draft_plan_ ? "add --draft none, " : "");
}

void EnginePlan::check_strengths(std::span<const float> strengths) const {
    if (strengths.size() != strengths_.size())
        fail("there are {} strengths for {} adapters; give one for each", strengths.size(), strengths_.size());
    if (!all_finite(strengths)) fail("an adapter's strength is NaN or infinite; give an ordinary number");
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

void EnginePlan::check_length(size_t length) const {
    if (std::cmp_greater(length, context_)) {
        const char* flag = memory_limits_context() && !fit_ ? " or raise --memory" : " or raise -c";
        throw PromptTooLong(fmt::format("the prompt has {} tokens, but the context holds {}; shorten it{}", length,
                                        context_, std::cmp_less_equal(length, position_limit_) ? flag : ""),
                            length, context_);
    }
}

void EnginePlan::check_input(int position, std::span<const Token> tokens, size_t images, size_t earlier_images) const {
    check_length(position + tokens.size());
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
