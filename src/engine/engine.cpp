#include "engine/engine.h"

#include <algorithm>

#include "backend/cpu/thread_team.h"
#include "backend/cuda/split_backend.h"
#include "backend/mpi/cluster.h"
#include "base/error.h"
#include "engine/drafting/drafting.h"
#include "engine/state_full.h"
#include "graph/context.h"
#include "graph/passes.h"
#include "graph/predictor.h"

namespace quern {

namespace {

/// How many of an input's next `count` tokens give logits.
int wanted_among(const Engine::Input& input, int count) {
    if (input.wanted == Engine::Logits::All) return count;
    if (input.wanted == Engine::Logits::First) return count > 0 && input.sequence->length() == 0 ? 1 : 0;
    return input.wanted == Engine::Logits::Last && count > 0 && count == std::ssize(input.tokens) ? 1 : 0;
}

ConstView run_batch(Backend& backend, const Batch& batch, const auto& inputs) {
    try {
        return backend.run(batch);
    } catch (...) {
        for (const auto& input : inputs) input.sequence->abandon();
        throw;
    }
}

std::unique_ptr<Backend> make_planned_backend(const Model& model, const EngineOptions& options, const EnginePlan& plan,
                                              std::shared_ptr<cpu::ThreadTeam> team) {
    if (plan.spread())
        return options.cluster->load(model.graph, plan.capacity(), plan.spread()->footprints, options.step_watcher);
    const Graph pruned = prune_rows(fit_to_context(model.graph, plan.asked_context()));
    const CpuOptions cpu{plan.threads(),
                         options.instruction_set,
                         options.watch_inputs,
                         options.step_watcher,
                         plan.expert_cache_bytes() + plan.lent_bytes(),
                         options.locks_weights,
                         std::move(team),
                         options.on_loaded};
    if (plan.fit()) return make_split_backend(fuse(pruned), plan.fit()->placement, plan.capacity(), cpu);
    return make_cpu_backend(fuse(plan.expert_cache_bytes() > 0 ? guess_experts(pruned) : pruned), plan.capacity(), cpu);
}

}  // namespace

Engine::Engine(const Model& model, const EngineOptions& options, const MakeBackend& make_backend)
    : Engine(model, options, EnginePlan(model, options), make_backend) {}

Engine::Engine(const Model& model, const EngineOptions& options, EnginePlan plan, const MakeBackend& make_backend)
    : EnginePlan(std::move(plan)),
      state_(capacity().state),
      team_(options.draft.model ? std::make_shared<cpu::ThreadTeam>(threads()) : options.team),
      backend_(make_backend ? make_backend(fit_to_context(model.graph, asked_context()), capacity())
                            : make_planned_backend(model, options, *this, team_)),
      batch_(state_.layout()) {
    std::unique_ptr<Engine> small;
    if (options.draft.model) {
        EngineOptions own = options_for_draft_model(options);
        own.team = team_;
        small = std::make_unique<Engine>(*options.draft.model, own, *draft_plan());
    }
    drafting_ = std::make_unique<Drafting>(*this, options.draft, std::move(small));
}

Engine::~Engine() = default;

Sequence Engine::new_sequence() {
    Sequence sequence(state_);
    sequence.set_strengths(usual_strengths());
    return sequence;
}

int Engine::admit(const Input& input, BatchLimits room) {
    int count = std::min(static_cast<int>(input.tokens.size()), room.rows);
    count -= std::max(0, wanted_among(input, count) - room.wanted_rows);
    if (reads_whole_texts() && count < std::ssize(input.tokens)) return 0;
    size_t next = 0;
    for (int offset = 0; offset < count && next < input.images.size(); ++offset) {
        if (count_images(input.tokens.subspan(offset, 1)) == 0) continue;
        const ImageKey image = image_key(input.images[next++], input.sequence->strengths());
        QUERN_ASSERT(image.patches->rows <= capacity().batch.patches);
        std::shared_ptr<const ImageState> state = state_.find_image(image);
        if (!state) {
            tower_.ask_for(image);
            return offset;
        }
        arriving_.push_back({input.sequence, {input.sequence->length() + offset, std::move(state)}});
    }
    return count;
}

void Engine::plan_step(std::span<const Input> inputs) {
    BatchLimits room = capacity().batch;
    growths_.clear();
    forget_inputs();
    for (const Input& input : inputs) {
        check_input(input.sequence->length(), input.tokens, input.images.size(), input.sequence->images().size());
        if (!input.embeddings.empty() && input.embeddings.size() != input.tokens.size() * embedding_width()) {
            fail("the embeddings hold {} numbers; give {} for each of the {} tokens", input.embeddings.size(),
                 embedding_width(), input.tokens.size());
        }
        check_strengths(input.sequence->strengths());
        for (const SharedPatches& image : input.images)
            tower_.keep(state_, image_key(image, input.sequence->strengths()));
        const int count = admit(input, room);
        room.rows -= count;
        room.wanted_rows -= wanted_among(input, count);
        QUERN_ASSERT(input.tentative == 0 || count == std::ssize(input.tokens));
        growths_.push_back({input.sequence, count, input.tentative});
    }
}

StateAmount Engine::state_needed(std::span<const Input> inputs) {
    plan_step(inputs);
    return state_.needed(growths_) += tower_.needed(state_);
}

bool Engine::has_room(const StateAmount& amount) const {
    const StateAmount total = state_.in_use() += amount;
    return state_.layout().holds(total) && (budget() == 0 || fixed_bytes() + added_bytes(total) <= budget());
}

bool Engine::make_room_for(std::span<const Input> inputs) {
    while (!has_room(state_needed(inputs))) {
        const auto input =
            std::ranges::find_if(inputs, [](const Input& of) { return of.sequence->snapshot_count() > 0; });
        if (input == inputs.end()) return false;
        input->sequence->drop_snapshot();
    }
    return true;
}

bool Engine::drop_unused_images() { return state_.drop_unheld_images() || tower_.drop_unasked(); }

void Engine::forget_inputs() {
    arriving_.clear();
    tower_.forget_requests();
}

void Engine::discard_free_state() {
    for (const PageRef page : state_.take_newly_free()) storage().discard(page);
}

void Engine::take_back_lent_memory(const StateAmount& more) {
    if (lent_bytes() == 0) return;
    const size_t needed = std::min(lent_bytes(), state_.bytes_in_use() + added_bytes(more));
    backend_->resize_expert_cache(expert_cache_bytes() + lent_bytes() - needed);
}

PageStorage& Engine::storage() {
    QUERN_ASSERT(backend_->storage() != nullptr);
    return *backend_->storage();
}

void Engine::fill_batch(std::span<const Input> inputs) {
    if (!state_.reserve(growths_)) throw StateFull();
    for (auto& [sequence, image] : arriving_) sequence->attach(std::move(image));
    // Only now, since the slots that drafts free in one step are mostly needed again in the next.
    if (budget() > 0 && backend_->storage() != nullptr) discard_free_state();
    take_back_lent_memory();

    // Every input is added, with tokens or not, so that a row's sequence index is its input's.
    batch_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
        const Input& input = inputs[i];
        const ConstView embeddings{input.embeddings.empty() ? nullptr : input.embeddings.data(),
                                   static_cast<size_t>(embedding_width())};
        batch_.add(*input.sequence, input.tokens.first(growths_[i].tokens), wanted_among(input, growths_[i].tokens),
                   {embeddings, input.second_text, input.wanted == Logits::First});
    }
}

void Engine::step(std::span<Input> inputs, const LogitsHandler& on_logits) {
    plan_step(inputs);
    tower_.advance(state_, batch_, *backend_, capacity().batch.rows);
    fill_batch(inputs);
    const ConstView logits = run_batch(*backend_, batch_, inputs);

    for (size_t i = 0; i < inputs.size(); ++i) {
        Input& input = inputs[i];
        const std::span<const Token> done = input.tokens.first(growths_[i].tokens);
        input.sequence->commit(done, !input.embeddings.empty());
        input.tokens = input.tokens.subspan(done.size());
        input.images = input.images.subspan(count_images(done));
        if (!input.embeddings.empty()) input.embeddings = input.embeddings.subspan(done.size() * embedding_width());
    }
    for (int index = 0; const Row& row : batch_.rows({Rows::Of::Tokens, true})) {
        const std::span<const float> both(logits.row(index++), vocabulary() + feature_width());
        const bool gets_features = inputs[row.sequence].wants_features || vocabulary() == 0;
        on_logits(row.sequence, row.position, gets_features ? both.last(feature_width()) : both.first(vocabulary()));
    }
}

void Engine::read_features(const LogitsHandler& on_features) {
    const RowSet rows = batch_.rows({Rows::Of::Tokens, !capacity().state.drafts_have_cache});
    if (rows.empty()) return;
    const ConstView features = backend_->exported(kFeaturesExport);
    for (int index = 0; const Row& row : rows)
        on_features(row.sequence, row.position, {features.row(index++), static_cast<size_t>(embedding_width())});
}

ConstView Engine::predict(std::span<const DraftInput> inputs) {
    if (inputs.empty()) return {};
    batch_.clear();
    for (const auto& [sequence, position, tokens, features, is_wanted] : inputs)
        batch_.add_drafts(*sequence, position, tokens, features, is_wanted);
    run_batch(*backend_, batch_, inputs);
    for (const DraftInput& input : inputs) input.sequence->commit({});
    return backend_->exported(kGuessExport);
}

void Engine::run(std::vector<Input> inputs, const LogitsHandler& on_logits) {
    while (std::ranges::any_of(inputs, [](const Input& input) { return !input.tokens.empty(); }))
        step(inputs, on_logits);
}

}  // namespace quern
