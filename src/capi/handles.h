// What the C API's opaque types hold.
#pragma once

#include <unistd.h>

#include "base/turns.h"
#include "capi/canceller.h"
#include "engine/engine.h"
#include "engine/model_text.h"
#include "scheduler/loadable_model.h"

namespace quern::capi {

struct LoadedModel {
    /// Refuses a model without a tokenizer, which can still evaluate tokens.
    const ModelText& require_text() const;
    /// Of all that its state depends on. It needs a turn.
    Digest identity();
    /// A forked child has none of the engine's threads, and may have its locks as others held them.
    bool is_inherited() const { return ::getpid() != process; }
    /// Refuses such a child.
    std::unique_lock<Turns> take_turn();

    pid_t process = ::getpid();
    Checkpoint stored;
    Digest changes;  ///< Of what the options did to that.
    std::unique_ptr<const LoadableModel> source;
    std::optional<ModelText> text;
    SamplingOptions sampling;
    int most_sequences = 1;
    bool takes_image_state = false;

    Turns turns;  ///< For the rest, and for every Sequence.
    std::unique_ptr<Engine> engine;
    std::optional<Digest> known_identity;
};

}  // namespace quern::capi

struct quern_model {
    std::shared_ptr<quern::capi::LoadedModel> loaded;
};

struct quern_image {
    std::weak_ptr<const quern::capi::LoadedModel> owner;
    quern::SharedPatches patches;
};

struct quern_sequence {
    std::shared_ptr<quern::capi::LoadedModel> model;
    quern::Sequence state;
};

namespace quern::capi {

/// For the engine's checks of a caller's numbers and tokens, which it refuses as it would a bad file.
auto check_arguments(const auto& check) {
    try {
        return check();
    } catch (const PromptTooLong&) {
        throw;
    } catch (const Error& error) {
        throw WrongArgument(error.what());
    }
}

/// A quern_input that has been checked.
struct Input {
    static Input read(const quern_input* given, const LoadedModel& model);

    std::vector<Token> tokens;
    std::span<const float> embeddings;
    std::vector<SharedPatches> images;
};

std::vector<SharedPatches> read_images(const quern_image* const* images, size_t count, const LoadedModel& model);

/// Takes a turn, and calls `step` until the sequence has grown or `is_done`. An image takes many steps, and would start
/// again if another sequence's came between. False if the call has been cancelled.
bool advance(quern_sequence& sequence, const quern_canceller* canceller, const std::function<void()>& step,
             const std::function<bool()>& is_done);

}  // namespace quern::capi
