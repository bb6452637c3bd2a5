#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "models/model.h"

namespace quern {

struct EngineOptions {
    int threads = 0;    ///< 0 or less for one per available core.
    int context = 0;    ///< The longest sequence. 0 for what the model was trained for.
    int sequences = 1;  ///< State is sized for this many full sequences, and costs memory only as it fills.
    int batch = 512;    ///< The most tokens in one step.
    TensorType kv_type = TensorType::F16;
    std::string instruction_set;  ///< Empty for the fastest.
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
    };
    /// Receives the logits that follow the token at `position` of an input's sequence. They last for the call.
    using LogitsHandler = std::function<void(size_t input, int position, std::span<const float> logits)>;

    Engine(const Model& model, const EngineOptions& options);

    int context() const { return context_; }
    int vocabulary() const { return vocabulary_; }
    int threads() const { return threads_; }
    size_t weight_bytes() const { return weight_bytes_; }

    Sequence new_sequence() { return Sequence(state_); }

    /// Refuses tokens that are outside the vocabulary, or that would run past the context from `position`.
    void check(int position, std::span<const Token> tokens) const;

    /// Computes one batch, filled from `inputs` in order, and drops the computed tokens from the front of each. Inputs
    /// name different sequences. If this throws for a bad input, nothing has changed.
    void step(std::span<Input> inputs, const LogitsHandler& on_logits);
    /// Steps until every input is used up.
    void run(std::vector<Input> inputs, const LogitsHandler& on_logits);

private:
    int context_;
    int position_limit_;
    int vocabulary_;
    int input_tokens_;
    int threads_;
    size_t weight_bytes_;
    Capacity capacity_;
    StateManager state_;
    std::unique_ptr<Backend> backend_;
    Batch batch_;
    std::vector<StateManager::Growth> growths_;  // one for each input of the current step
};

}  // namespace quern
