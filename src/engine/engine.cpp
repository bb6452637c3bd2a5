#include "engine/engine.h"

#include <algorithm>
#include <limits>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/rounding.h"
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

Capacity choose_capacity(const EngineOptions& options, int context) {
    QUERN_ASSERT(options.batch > 0 && options.sequences > 0);
    const int64_t pages = int64_t{divide_up(context, kPagePositions)} * options.sequences;
    if (pages > std::numeric_limits<int>::max())
        fail("{} sequences of {} tokens are too many; lower -c", options.sequences, context);
    return {{options.batch, std::min(options.batch, kMostWantedRows)}, static_cast<int>(pages), options.kv_type};
}

size_t matrix_bytes(const Graph& traced) {
    std::set<const Tensor*> matrices;
    for (const Node& node : traced.nodes) {
        if (const auto* lookup = std::get_if<op::Lookup>(&node.op)) matrices.insert(lookup->table.get());
        if (const auto* linear = std::get_if<op::Linear>(&node.op)) matrices.insert(linear->parts.front().weight.get());
    }
    size_t bytes = 0;
    for (const Tensor* matrix : matrices) bytes += matrix->bytes.size();
    return bytes;
}

/// How many of an input's next `count` tokens give logits.
int wanted_among(const Engine::Input& input, int count) {
    if (input.wanted == Engine::Logits::All) return count;
    return input.wanted == Engine::Logits::Last && count > 0 && count == std::ssize(input.tokens) ? 1 : 0;
}

}  // namespace

Engine::Engine(const Model& model, const EngineOptions& options)
    : context_(choose_context(model, options.context)),
      position_limit_(model.position_limit),
      vocabulary_(model.vocabulary()),
      input_tokens_(model.input_tokens),
      threads_(options.threads > 0 ? options.threads : default_thread_count()),
      weight_bytes_(matrix_bytes(model.graph)),
      capacity_(choose_capacity(options, context_)),
      state_(capacity_.pages),
      backend_(make_cpu_backend(fuse(prune_rows(model.graph)), capacity_, {threads_, options.instruction_set})) {}

void Engine::check(int position, std::span<const Token> tokens) const {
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
}

void Engine::step(std::span<Input> inputs, const LogitsHandler& on_logits) {
    BatchLimits room = capacity_.batch;
    growths_.clear();
    for (const Input& input : inputs) {
        check(input.sequence->length(), input.tokens);
        int count = std::min(static_cast<int>(input.tokens.size()), room.rows);
        count -= std::max(0, wanted_among(input, count) - room.wanted_rows);
        room.rows -= count;
        room.wanted_rows -= wanted_among(input, count);
        growths_.push_back({input.sequence, count});
    }
    if (!state_.reserve(growths_)) fail("the model's state is full; end a sequence, or load it for more of them");

    // Every input gets a page table, used or not, so that a row's sequence index is its input's.
    batch_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
        const int count = growths_[i].tokens;
        batch_.add(*inputs[i].sequence, inputs[i].tokens.first(count), wanted_among(inputs[i], count));
    }
    const ConstView logits = backend_->run(batch_);

    for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i].sequence->commit(inputs[i].tokens.first(growths_[i].tokens));
        inputs[i].tokens = inputs[i].tokens.subspan(growths_[i].tokens);
    }
    for (int row = 0; row < batch_.wanted.size(); ++row) {
        on_logits(batch_.wanted.sequences[row], batch_.wanted.positions[row],
                  {logits.row(row), static_cast<size_t>(vocabulary_)});
    }
}

void Engine::run(std::vector<Input> inputs, const LogitsHandler& on_logits) {
    while (std::ranges::any_of(inputs, [](const Input& input) { return !input.tokens.empty(); }))
        step(inputs, on_logits);
}

}  // namespace quern
