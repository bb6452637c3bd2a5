#include "engine/engine.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/cpu/cpu_backend.h"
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

Capacity choose_capacity(const Model& model, const EngineOptions& options, int context) {
    QUERN_ASSERT(options.batch > 0 && options.sequences > 0);
    const BatchLimits batch{options.batch, std::min(options.batch, kMostWantedRows),
                            model.senses.vision ? model.senses.vision->patches : 0};
    return {batch, StateLayout::of(model.graph, {batch, context, options.sequences, options.images}), options.kv_type};
}

size_t matrix_bytes(const Graph& graph) {
    std::set<const Tensor*> matrices;
    for (const Node& node : graph.nodes) {
        if (const auto* lookup = std::get_if<op::Lookup>(&node.op)) matrices.insert(lookup->table.get());
        for (const Matrix& matrix : multiplied_matrices(node.op)) matrices.insert(matrix.get());
    }
    size_t bytes = 0;
    for (const Tensor* matrix : matrices) bytes += stored_bytes(*matrix);
    return bytes;
}

std::vector<bool> find_image_adapters(const Model& model) {
    std::vector<bool> found(model.strengths.size());
    for (const Node& node : model.graph.nodes) {
        const auto* strength = std::get_if<op::Strength>(&node.op);
        if (strength != nullptr && node.rows.of == Rows::Of::Patches) found[strength->adapter] = true;
    }
    return found;
}

/// How many of an input's next `count` tokens give logits.
int wanted_among(const Engine::Input& input, int count) {
    if (input.wanted == Engine::Logits::All) return count;
    return input.wanted == Engine::Logits::Last && count > 0 && count == std::ssize(input.tokens) ? 1 : 0;
}

}  // namespace

Engine::Engine(const Model& model, const EngineOptions& options, const MakeBackend& make_backend)
    : context_(choose_context(model, options.context)),
      position_limit_(model.position_limit),
      vocabulary_(model.vocabulary()),
      input_tokens_(model.input_tokens),
      embedding_width_(model.embedding_width),
      senses_(model.senses),
      most_images_(options.images),
      strengths_(model.strengths),
      adapts_images_(find_image_adapters(model)),
      threads_(options.threads > 0 ? options.threads : default_thread_count()),
      weight_bytes_(matrix_bytes(model.graph)),
      capacity_(choose_capacity(model, options, context_)),
      state_(capacity_.state),
      backend_(make_backend
                   ? make_backend(model.graph, capacity_)
                   : make_cpu_backend(fuse(prune_rows(model.graph)), capacity_,
                                      {threads_, options.instruction_set, options.watch_inputs, options.step_watcher})),
      batch_(state_.layout()) {}

Sequence Engine::new_sequence() {
    Sequence sequence(state_);
    sequence.set_strengths(strengths_);
    return sequence;
}

void Engine::check_strengths(std::span<const float> strengths) const {
    if (strengths.size() != strengths_.size())
        fail("there are {} strengths for {} adapters; give one for each", strengths.size(), strengths_.size());
    if (!std::ranges::all_of(strengths, [](float strength) { return std::isfinite(strength); }))
        fail("an adapter's strength is NaN or infinite; give an ordinary number");
}

ImageKey Engine::image_key(const Input& input, const SharedPatches& image) const {
    ImageKey key{image, std::vector<float>(strengths_.size())};
    for (size_t i = 0; i < strengths_.size(); ++i)
        key.strengths[i] = adapts_images_[i] ? input.sequence->strengths()[i] : 0;
    return key;
}

bool Engine::needs_snapshots() const {
    const auto has_window = [](const StateLayout::Group& group) { return group.window > 0; };
    return capacity_.state.slots > 0 || std::ranges::any_of(capacity_.state.groups, has_window);
}

size_t Engine::count_images(std::span<const Token> tokens) const {
    return senses_.vision ? std::ranges::count(tokens, senses_.vision->token) : 0;
}

void Engine::check(int position, std::span<const Token> tokens, size_t images, size_t earlier_images) const {
    const size_t length = position + tokens.size();
    if (std::cmp_greater(length, context_)) {
        fail("the prompt has {} tokens, but the context holds {}; shorten it{}", length, context_,
             std::cmp_less_equal(length, position_limit_) ? " or raise -c" : "");
    }
    for (const Token token : tokens) {
        if (token < 0 || token >= input_tokens_) {
            fail("token {} is outside the model's vocabulary; use ids from 0 to {}", token, input_tokens_ - 1);
        }
    }
    if (images > 0) senses_.require_vision();
    if (count_images(tokens) != images) {
        fail("the prompt has {} image tokens for {} images; give one token for each", count_images(tokens), images);
    }
    if (std::cmp_greater(earlier_images + images, most_images_))
        fail("the prompt has {} images, but there is room for {}; use fewer", earlier_images + images, most_images_);
}

int Engine::admit(const Input& input, BatchLimits room) {
    int count = std::min(static_cast<int>(input.tokens.size()), room.rows);
    count -= std::max(0, wanted_among(input, count) - room.wanted_rows);
    size_t next = 0;
    for (int offset = 0; offset < count && next < input.images.size(); ++offset) {
        if (count_images(input.tokens.subspan(offset, 1)) == 0) continue;
        const ImageKey image = image_key(input, input.images[next++]);
        QUERN_ASSERT(image.patches->rows <= capacity_.batch.patches);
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
    BatchLimits room = capacity_.batch;
    growths_.clear();
    arriving_.clear();
    tower_.forget_requests();
    for (const Input& input : inputs) {
        check(input.sequence->length(), input.tokens, input.images.size(), input.sequence->images().size());
        if (!input.embeddings.empty() && input.embeddings.size() != input.tokens.size() * embedding_width_) {
            fail("the embeddings hold {} numbers; give {} for each of the {} tokens", input.embeddings.size(),
                 embedding_width_, input.tokens.size());
        }
        check_strengths(input.sequence->strengths());
        for (const SharedPatches& image : input.images) tower_.keep(state_, image_key(input, image));
        const int count = admit(input, room);
        room.rows -= count;
        room.wanted_rows -= wanted_among(input, count);
        growths_.push_back({input.sequence, count});
    }
}

void Engine::fill_batch(std::span<const Input> inputs) {
    if (!state_.reserve(growths_)) fail("the model's state is full; end a sequence, or load it for more of them");
    for (auto& [sequence, image] : arriving_) sequence->attach(std::move(image));

    // Every input is added, with tokens or not, so that a row's sequence index is its input's.
    batch_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
        const Input& input = inputs[i];
        const ConstView embeddings{input.embeddings.empty() ? nullptr : input.embeddings.data(),
                                   static_cast<size_t>(embedding_width_)};
        batch_.add(*input.sequence, input.tokens.first(growths_[i].tokens), wanted_among(input, growths_[i].tokens),
                   embeddings);
    }
}

void Engine::step(std::span<Input> inputs, const LogitsHandler& on_logits) {
    plan_step(inputs);
    tower_.advance(state_, batch_, *backend_);
    fill_batch(inputs);
    const ConstView logits = backend_->run(batch_);

    for (size_t i = 0; i < inputs.size(); ++i) {
        Input& input = inputs[i];
        const std::span<const Token> done = input.tokens.first(growths_[i].tokens);
        input.sequence->commit(done, !input.embeddings.empty());
        input.tokens = input.tokens.subspan(done.size());
        input.images = input.images.subspan(count_images(done));
        if (!input.embeddings.empty()) input.embeddings = input.embeddings.subspan(done.size() * embedding_width_);
    }
    for (int index = 0; const Row& row : batch_.rows({Rows::Of::Tokens, true}))
        on_logits(row.sequence, row.position, {logits.row(index++), static_cast<size_t>(vocabulary_)});
}

void Engine::run(std::vector<Input> inputs, const LogitsHandler& on_logits) {
    while (std::ranges::any_of(inputs, [](const Input& input) { return !input.tokens.empty(); }))
        step(inputs, on_logits);
}

}  // namespace quern
