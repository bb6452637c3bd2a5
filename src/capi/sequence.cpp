#include "base/finite.h"
#include "capi/handles.h"
#include "engine/state_full.h"
#include "scheduler/sequence_file.h"

namespace quern::capi {

namespace {

/// `name` stands for `sequence`.
void make_sequence(const std::shared_ptr<LoadedModel>& model, quern_sequence** sequence, const char* name,
                   const auto& make) {
    quern_sequence*& result = required(sequence, name);
    const std::unique_lock turn = model->take_turn();
    result = new quern_sequence{model, make(*model)};
}

/// Where the rows that were asked for go.
class Output {
public:
    Output(const EnginePlan& plan, int32_t wanted, size_t tokens, float* output, size_t capacity)
        : wants_features(wanted >= QUERN_LAST_FEATURES) {
        if (wanted < QUERN_NO_OUTPUT || wanted > QUERN_ALL_FEATURES)
            refuse("'wanted' is {}; use one of quern.h", wanted);
        if (wanted == QUERN_NO_OUTPUT) return;
        wants_features ? plan.require_features() : plan.require_logits(/*allows_source=*/false);
        if (tokens == 0) refuse("the input is empty, and so has no output; give it a token");
        const bool wants_all = wanted == QUERN_ALL_LOGITS || wanted == QUERN_ALL_FEATURES;
        rows = wants_all ? Engine::Logits::All : Engine::Logits::Last;
        const size_t needed = (wants_all ? tokens : 1) * (wants_features ? plan.feature_width() : plan.vocabulary());
        if (capacity < needed) refuse("'capacity' is {}; make room for {} numbers", capacity, needed);
        next_ = &required(output, "output");
    }

    void add(std::span<const float> row) { next_ = std::ranges::copy(row, next_).out; }

    Engine::Logits rows = Engine::Logits::None;
    bool wants_features;

private:
    float* next_ = nullptr;
};

}  // namespace

Input Input::read(const quern_input* given, const LoadedModel& model) {
    const quern_input plain = read_struct(&required(given, "input"), "input");
    const EnginePlan& plan = model.source->plan;
    plan.check_length(plain.count);
    Input input{std::vector<Token>(plain.count), {}, read_images(plain.images, plain.image_count, model)};
    if (plain.tokens != nullptr || plain.embeddings == nullptr)
        std::ranges::copy(array_of(plain.tokens, plain.count, "tokens"), input.tokens.begin());
    if (plain.embeddings != nullptr) input.embeddings = {plain.embeddings, plain.count * plan.embedding_width()};
    if (!all_finite(input.embeddings)) refuse("'embeddings' holds NaN or infinity; give ordinary numbers");
    return input;
}

bool advance(quern_sequence& sequence, const quern_canceller* canceller, const std::function<void()>& step,
             const std::function<bool()>& is_done) {
    const std::unique_lock turn = sequence.model->take_turn();
    for (const int length = sequence.state.length(); sequence.state.length() == length && !is_done(); step()) {
        if (is_cancelled(canceller)) return false;
    }
    return true;
}

extern "C" {

QUERN_API quern_error* quern_sequence_new(quern_model* model, quern_sequence** sequence) {
    return guarded([&] {
        make_sequence(required(model, "model").loaded, sequence, "sequence",
                      [](LoadedModel& loaded) { return loaded.engine->new_sequence(); });
    });
}

QUERN_API quern_error* quern_sequence_fork(const quern_sequence* sequence, quern_sequence** fork) {
    return guarded([&] {
        make_sequence(required(sequence, "sequence").model, fork, "fork",
                      [&](LoadedModel& /*loaded*/) { return sequence->state.fork(); });
    });
}

QUERN_API quern_error* quern_sequence_restore(quern_model* model, const void* bytes, size_t size,
                                              quern_sequence** sequence) {
    return guarded([&] {
        const std::span saved = array_of(static_cast<const std::byte*>(bytes), size, "bytes");
        make_sequence(required(model, "model").loaded, sequence, "sequence",
                      [&](LoadedModel& loaded) { return read_sequence(*loaded.engine, loaded.identity(), saved); });
    });
}

QUERN_API void quern_sequence_free(quern_sequence* sequence) {
    if (sequence == nullptr || sequence->model->is_inherited()) return;
    const std::shared_ptr<LoadedModel> model = sequence->model;
    const std::unique_lock turn = model->take_turn();
    delete sequence;
}

QUERN_API int32_t quern_sequence_length(const quern_sequence* sequence) {
    return sequence != nullptr ? sequence->state.length() : 0;
}

QUERN_API quern_error* quern_sequence_tokens(const quern_sequence* sequence, quern_token** tokens, size_t* count) {
    static_assert(Sequence::kEmbedded == -1);
    return guarded([&] { give_array(required(sequence, "sequence").state.tokens(), tokens, count, "tokens"); });
}

QUERN_API quern_error* quern_sequence_truncate(quern_sequence* sequence, int32_t length) {
    return guarded([&] {
        const std::unique_lock turn = required(sequence, "sequence").model->take_turn();
        if (length < 0) refuse("'length' is {}; give 0 or more", length);
        std::ignore = sequence->state.truncate(std::min(length, sequence->state.length()));
    });
}

QUERN_API quern_error* quern_sequence_set_strengths(quern_sequence* sequence, const float* strengths, size_t count) {
    return guarded([&] {
        const std::unique_lock turn = required(sequence, "sequence").model->take_turn();
        check_arguments([&] { sequence->model->engine->check_strengths(array_of(strengths, count, "strengths")); });
        sequence->state.set_strengths({strengths, count});
    });
}

QUERN_API quern_error* quern_sequence_save(const quern_sequence* sequence, void** bytes, size_t* size) {
    return guarded([&] {
        LoadedModel& model = *required(sequence, "sequence").model;
        const std::unique_lock turn = model.take_turn();
        give_array(write_sequence(*model.engine, model.identity(), sequence->state), bytes, size, "bytes");
    });
}

QUERN_API quern_error* quern_evaluate(quern_sequence* sequence, const quern_input* input,
                                      const quern_call_options* options, int32_t wanted, float* output,
                                      size_t capacity) {
    return guarded([&] {
        LoadedModel& model = *required(sequence, "sequence").model;
        const quern_canceller* canceller = read_struct(options, "options").canceller;
        const Input own = Input::read(input, model);
        Engine& engine = *model.engine;
        if (engine.senses().source) fail("a model with an encoder and a decoder only answers; use quern_generate");
        const Sequence& state = sequence->state;
        check_arguments(
            [&] { engine.check_input(state.length(), own.tokens, own.images.size(), state.images().size()); });
        Output rows(engine, wanted, own.tokens.size(), output, capacity);
        Engine::Input rest{&sequence->state, own.tokens, rows.rows, own.images, own.embeddings, rows.wants_features};
        const auto step = [&] {
            if (!engine.make_room_for({&rest, 1})) throw StateFull();
            engine.step({&rest, 1},
                        [&](size_t /*input*/, int /*position*/, std::span<const float> row) { rows.add(row); });
        };
        while (!rest.tokens.empty()) {
            if (!advance(*sequence, canceller, step, [&] { return rest.tokens.empty(); })) throw Cancelled();
        }
    });
}

}  // extern "C"

}  // namespace quern::capi
