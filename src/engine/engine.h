#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/engine_plan.h"
#include "engine/tower_queue.h"

namespace quern {

class Drafting;

/// A loaded model. It computes batches of tokens from any of its sequences, and gives each sequence the logits that it
/// would get alone, however its tokens are chunked; on a GPU, only up to rounding. Use it from one thread at a time.
class Engine : public EnginePlan {
public:
    /// First is for the token at position 0.
    enum class Logits { None, First, Last, All };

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
        bool wants_features = false;  ///< In place of logits. A model that has no logits gives them anyway.
        int second_text = 0;          ///< As in Extras.
        int tentative = 0;            ///< As in a Growth. The step must then have room for all of the input.
    };
    /// Tokens for the graph's predictor, from `position` on, each with the features of the one before.
    struct DraftInput {
        Sequence* sequence;
        int position;
        std::span<const Token> tokens;
        ConstView features;
        bool is_wanted = false;  ///< Whether the last gives a result.
    };
    /// Receives the logits that follow the token at `position` of an input's sequence. They last for the call.
    using LogitsHandler = std::function<void(size_t input, int position, std::span<const float> logits)>;

    using MakeBackend = std::function<std::unique_ptr<Backend>(const Graph& traced, const Capacity& capacity)>;

    /// By default, the back end is the plan's, after every pass.
    Engine(const Model& model, const EngineOptions& options, const MakeBackend& make_backend = {});
    /// With a plan that was made earlier from the same model and options, when a GPU may have had other free memory.
    Engine(const Model& model, const EngineOptions& options, EnginePlan plan, const MakeBackend& make_backend = {});
    ~Engine();

    /// How many times the vision tower has run.
    int images_computed() const { return tower_.images_computed(); }
    ExpertCounts expert_counts() const { return backend_->expert_counts(); }

    /// It has the usual strengths.
    Sequence new_sequence();

    /// Computes one batch, filled from `inputs` in order, and drops the computed tokens from the front of each. Inputs
    /// name different sequences. An input stops at a new image, and the tower then works on that for a while in each
    /// step. An encoder takes an input whole or not at all. If this throws for a bad input or for want of room, no
    /// sequence has changed. If the back end fails, the step's sequences are emptied.
    void step(std::span<Input> inputs, const LogitsHandler& on_logits);
    /// Steps until every input is used up.
    void run(std::vector<Input> inputs, const LogitsHandler& on_logits);

    Drafting& drafting() { return *drafting_; }

    // For a graph that has a predictor.

    /// Gives the features that the last step exported. Nothing may have run since.
    void read_features(const LogitsHandler& on_features);
    /// Runs the predictor. Where it has a cache, positions past a sequence's end need `reserve_ahead` first. Returns
    /// logits and then features for each input that is wanted, which last until the next run.
    ConstView predict(std::span<const DraftInput> inputs);

    // For a caller that keeps state within a budget, or saves it.

    StateManager& state() { return state_; }
    PageStorage& storage();
    /// The most state that a step over these inputs would add. Their images stay protected until `forget_inputs`, or
    /// the next inputs.
    StateAmount state_needed(std::span<const Input> inputs);
    void forget_inputs();
    bool has_room(const StateAmount& amount) const;
    /// Drops the inputs' snapshots until their step has room. False if that is not enough.
    bool make_room_for(std::span<const Input> inputs);
    /// Frees images that no sequence holds and no input names, even one that is under way. False if there are none.
    bool drop_unused_images();
    /// Gives the memory of free pages and slots back to the system.
    void discard_free_state();
    /// Leaves the cache of experts only what the state does not need, with `more` of that.
    void take_back_lent_memory(const StateAmount& more = {});

private:
    /// How many of an input's tokens can go in this step. Notes their images in `arriving_`.
    int admit(const Input& input, BatchLimits room);
    void plan_step(std::span<const Input> inputs);
    void fill_batch(std::span<const Input> inputs);

    StateManager state_;
    std::shared_ptr<cpu::ThreadTeam> team_;  // null unless it is shared with another engine
    std::unique_ptr<Backend> backend_;
    Batch batch_;
    TowerQueue tower_;
    std::vector<std::pair<Sequence*, Sequence::Image>> arriving_;
    std::vector<StateManager::Growth> growths_;  // one for each input of the current step
    std::unique_ptr<Drafting> drafting_;
};

}  // namespace quern
