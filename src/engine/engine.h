#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/step_watcher.h"
#include "engine/tower_queue.h"
#include "models/model.h"

namespace quern {

struct EngineOptions {
    int threads = 0;    ///< 0 or less for one per available core.
    int context = 0;    ///< The longest sequence. 0 for what the model was trained for.
    int sequences = 1;  ///< State is sized for this many full sequences, and costs memory only as it fills.
    int batch = 512;    ///< The most tokens in one step.
    int images = 32;    ///< The most in one sequence. They too cost memory only when they are there.
    KvType kv_type;
    std::string instruction_set;  ///< Empty for the fastest.
    WatchInputs watch_inputs;     ///< Usually empty. Rows that no wanted logits or state depend on are not computed.
    StepWatcher* step_watcher = nullptr;  ///< If set, it must outlive the engine.
};

/// A loaded model. It computes batches of tokens from any of its sequences, and gives each sequence the logits that it
/// would get alone, however its tokens are chunked. Use it from one thread at a time.
class Engine {
public:
    enum class Logits { None, Last, All };

    /// Tokens that continue a sequence.
    struct Input {
        Sequence* sequence;
        std::span<const Token> tokens;
        Logits wanted = Logits::Last;
        /// One for each image token, in order, from `Vision::prepare`.
        std::span<const SharedPatches> images{};
        /// If not empty, a row for each token, which takes the place of its embedding. Whatever else the model looks up
        /// by token still goes by the token.
        std::span<const float> embeddings{};
    };
    /// Receives the logits that follow the token at `position` of an input's sequence. They last for the call.
    using LogitsHandler = std::function<void(size_t input, int position, std::span<const float> logits)>;

    using MakeBackend = std::function<std::unique_ptr<Backend>(const Graph& traced, const Capacity& capacity)>;

    /// By default, the back end is the CPU's, after every pass.
    Engine(const Model& model, const EngineOptions& options, const MakeBackend& make_backend = {});

    int context() const { return context_; }
    int vocabulary() const { return vocabulary_; }
    const Senses& senses() const { return senses_; }
    int threads() const { return threads_; }
    size_t weight_bytes() const { return weight_bytes_; }

    /// Whether some of the state can go back only to a snapshot.
    bool needs_snapshots() const;
    /// How many times the vision tower has run.
    int images_computed() const { return tower_.images_computed(); }

    /// The strength that each adapter was loaded with, in the order of loading.
    const std::vector<float>& usual_strengths() const { return strengths_; }
    /// It has the usual strengths.
    Sequence new_sequence();
    /// Refuses anything but one finite number for each adapter.
    void check_strengths(std::span<const float> strengths) const;

    size_t count_images(std::span<const Token> tokens) const;
    /// Refuses tokens that are outside the vocabulary, that would run past the context from `position`, or that do not
    /// have one image token for each of the `images`.
    void check(int position, std::span<const Token> tokens, size_t images, size_t earlier_images = 0) const;

    /// Computes one batch, filled from `inputs` in order, and drops the computed tokens from the front of each. Inputs
    /// name different sequences. An input stops at a new image, and the tower then works on that for a while in each
    /// step. If this throws for a bad input or for want of room, no sequence has changed.
    void step(std::span<Input> inputs, const LogitsHandler& on_logits);
    /// Steps until every input is used up.
    void run(std::vector<Input> inputs, const LogitsHandler& on_logits);

private:
    ImageKey image_key(const Input& input, const SharedPatches& image) const;
    /// How many of an input's tokens can go in this step. Notes their images in `arriving_`.
    int admit(const Input& input, BatchLimits room);
    void plan_step(std::span<const Input> inputs);
    void fill_batch(std::span<const Input> inputs);

    int context_;
    int position_limit_;
    int vocabulary_;
    int input_tokens_;
    int embedding_width_;
    Senses senses_;
    int most_images_;
    std::vector<float> strengths_;
    std::vector<bool> adapts_images_;  // by adapter

    int threads_;
    size_t weight_bytes_;
    Capacity capacity_;
    StateManager state_;
    std::unique_ptr<Backend> backend_;
    Batch batch_;
    TowerQueue tower_;
    std::vector<std::pair<Sequence*, Sequence::Image>> arriving_;
    std::vector<StateManager::Growth> growths_;  // one for each input of the current step
};

}  // namespace quern
