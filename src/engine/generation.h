#pragma once

#include <limits>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/guide.h"
#include "engine/pooler.h"
#include "engine/sampler.h"
#include "engine/score.h"

namespace quern {

struct Request {
    std::vector<Token> prompt;
    std::optional<int> max_tokens;  ///< Empty for as many as fit. With 0, the prompt is still read.
    SamplingOptions sampling;
    std::vector<Token> end_tokens;
    std::vector<SharedPatches> images{};            ///< One for each image token of the prompt.
    std::optional<std::vector<float>> strengths{};  ///< Of each adapter. Empty for the usual ones.
    /// Lengths of the prompt at which later prompts may part from it, such as the ends of messages.
    std::vector<int> boundaries{};
    std::optional<int> rivals{};  ///< If set, each output token gets a Score with this many.
    bool scores_prompt = false;   ///< So does each token of the prompt but the first, which rules out reusing state.
    bool reuses_state = true;     ///< The result is the same either way.
    std::optional<Guide> guide{};
    bool pools = false;               ///< The prompt's features are pooled, and nothing is generated.
    int second_text = 0;              ///< As in Extras.
    std::vector<float> embeddings{};  ///< As in Engine::Input, for the whole prompt. No state is then reused.
};

/// A request in progress. Of its tokens, it computes only what its sequence does not already hold.
///
/// Some state can go back only to a snapshot, so it takes them where a next request is likely to branch off: at the
/// boundaries, before the prompt's last token, where this prompt parted from the sequence's past, and at intervals.
class Generation {
public:
    enum class Status { Running, Ended, ReachedLimit, ContextFull, Stopped, Failed };

    static constexpr int kSnapshotInterval = 1024;

    /// Refuses a request that the engine could not run. It needs `resume` before its first step.
    Generation(const EnginePlan& plan, Request request);
    /// Both at once.
    Generation(const EnginePlan& plan, Sequence& sequence, Request request);

    Status status() const { return status_; }
    int prompt_tokens() const { return source_tokens_ > 0 ? source_tokens_ : prompt_tokens_; }
    /// What the last `resume` found in its sequence.
    int cached_tokens() const { return cached_tokens_; }
    /// The prompt, or the one token that stands for it after an encoder, and then the output.
    std::span<const Token> tokens() const { return tokens_; }
    /// The tokens sampled so far. If the status is Ended, the last is the end token.
    std::span<const Token> output() const { return std::span(tokens_).subspan(prompt_tokens_); }
    /// The scores since the last call, in the order of their tokens.
    std::vector<Score> take_scores() { return std::exchange(scores_, {}); }

    bool pools() const { return pooler_.has_value(); }
    /// Once such a request has ReachedLimit.
    const std::vector<float>& pooled() const { return pooled_; }

    /// As many of the tokens as need not be computed for the sake of its logits.
    Prefix reusable_prefix() const;
    /// Carries on in this sequence, which is cut back to what can be reused and must last for the following steps.
    void resume(Sequence& sequence);
    /// Makes sure that the sequence can later be cut back to this length, unless it is already past it.
    void stop_at(int length) { stops_.insert(length); }

    /// How many tokens must be computed before the next is sampled.
    int unread_tokens() const { return static_cast<int>(tokens_.size()) - sequence_->length(); }
    /// Up to `most` of those, though an encoder's come all at once. None unless it is Running.
    Engine::Input next_input(int most = std::numeric_limits<int>::max());
    /// Takes the logits that the input asked for. If they cannot be sampled, it has Failed, and throws.
    void accept(int position, std::span<const float> logits);

    /// Ends it for a reason of the caller's, such as a stop string.
    void stop() { status_ = status_ == Status::Running ? Status::Stopped : status_; }

    /// Runs one batch for those that are Running. Each gains a token, or with drafts several, unless it is still
    /// reading its prompt. `after_logits` follows each. The error of one that fails is thrown once the others have
    /// their tokens.
    static void step(Engine& engine, std::span<Generation> generations, const std::function<void()>& after_logits = {});

    // For drafting.

    struct LastFeatures {
        int position = -1;
        std::vector<float> values;
    };

    Sequence& sequence() const { return *sequence_; }
    /// Whether it is past its prompt, and lacks only the token that it sampled last.
    bool is_generating() const { return status_ == Status::Running && !output().empty() && unread_tokens() == 1; }
    /// How many tokens may follow that one in its step.
    int room_for_draft() const;
    /// Leaves out the guide, and changes nothing.
    Token would_sample(std::span<const float> logits, std::span<const Token> text);

    DraftCounts draft_counts;
    LastFeatures last_features;  ///< Of the last token that was computed. Kept only for a predictor.

private:
    bool is_scoring_prompt() const { return scores_prompt_ && scored_ + 1 < prompt_tokens_; }
    void hand_prompt_to_encoder(Token source);
    void pool(int position, std::span<const float> features);
    /// Takes a snapshot if one is due, and returns where the next is.
    int pass_stop();
    int next_stop() const;
    Token choose(std::span<const float> logits);
    void add_token(std::span<const float> logits);

    const EnginePlan* plan_;
    Sequence* sequence_ = nullptr;
    std::vector<Token> tokens_;  // the sequence holds a prefix
    std::vector<SharedPatches> images_;
    std::vector<float> strengths_;
    std::vector<float> embeddings_;
    int prompt_tokens_;
    int source_tokens_ = 0;
    int second_text_;
    int cached_tokens_ = 0;
    std::set<int> stops_;  // for snapshots that are yet to be taken
    int last_stop_ = 0;
    std::optional<int> max_tokens_;
    std::vector<Token> end_tokens_;
    std::optional<Sampler> sampler_;
    std::optional<Pooler> pooler_;
    std::vector<float> pooled_;
    std::optional<Guide> guide_;
    std::optional<int> rivals_;
    bool scores_prompt_;
    bool reuses_state_;
    int scored_ = 0;  // of the prompt's tokens
    std::vector<Score> scores_;
    Status status_ = Status::Running;
};

}  // namespace quern
