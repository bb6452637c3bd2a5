#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "engine/generation.h"
#include "engine/reply_reader.h"
#include "scheduler/saved_state.h"

namespace quern {

enum class Finish {
    EndToken,
    StopString,
    TokenLimit,
    ContextFull,
    MalformedCall,  ///< The model wrote one that cannot be read, or ended within one.
    Abandoned,
    Refused,      ///< Its own settings left nothing to sample.
    Unavailable,  ///< The model could not be loaded or run, or the scheduler is stopping.
};

struct Usage {
    int prompt_tokens = 0;
    int cached_tokens = 0;      ///< Those of the prompt that were not computed for it.
    int output_tokens = 0;      ///< An end token counts.
    int reasoning_tokens = 0;   ///< Among those.
    double wait_seconds = 0;    ///< For its turn, and for the model to load.
    double prompt_seconds = 0;  ///< From then to the first token.
    double output_seconds = 0;
    DraftCounts drafts{};
};

/// What a job has done since its last report. The first comes when it starts, and the others with its tokens.
struct Report {
    void append(const Report& later);

    std::string text() const { return text_of(pieces, ReplyPiece::Kind::Text); }

    std::vector<ReplyPiece> pieces;
    std::vector<Token> tokens;         ///< Without an end token. Their text may come later, or be cut by a stop string.
    std::vector<Score> scores;         ///< Of those, if they were asked for.
    std::optional<Score> end_score;    ///< Likewise, of the end token.
    std::vector<Score> prompt_scores;  ///< They all come at once, with the first token.
    std::vector<float> pooled;         ///< What a request that pools has made, in the last.
    Usage usage;                       ///< So far.
    std::optional<Finish> finish;      ///< Only in the last.
    std::string detail;                ///< The stop string, or the error.
};

/// Takes a job's reports from the scheduler's thread to another.
class Mailbox {
public:
    /// `ring` is called after each report, on the scheduler's thread.
    explicit Mailbox(std::function<void()> ring = [] {}) : ring_(std::move(ring)) {}

    void post(Report report);
    std::optional<Report> take();

    /// Ends the job before its next step. What it has computed stays in the cache.
    void abandon() { is_abandoned_ = true; }
    bool is_abandoned() const { return is_abandoned_; }

private:
    std::function<void()> ring_;
    std::mutex mutex_;
    std::deque<Report> reports_;
    std::atomic<bool> is_abandoned_ = false;
};

/// One generation on its way through the scheduler. It holds state only while it runs.
class Job {
public:
    Job(int model, Generation generation, ReplyReader reader, std::shared_ptr<Mailbox> mailbox);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;

    int model() const { return model_; }
    Generation& generation() { return generation_; }
    const Generation& generation() const { return generation_; }
    const Usage& usage() const { return usage_; }
    std::optional<Finish> finish() const { return news_.finish; }
    bool is_abandoned() const { return mailbox_->is_abandoned(); }

    bool is_running() const { return sequence_.has_value(); }
    bool has_started() const { return has_started_; }
    Sequence& sequence() { return *sequence_; }
    const Sequence& sequence() const { return *sequence_; }

    /// Starts or resumes in a sequence, which is cut back to what can be reused. The disk may yet carry it further.
    void run_in(Sequence sequence);
    /// Whether it is running, and will compute all that its sequence lacks.
    bool is_ready() const { return is_ready_; }
    void become_ready();
    Sequence release_sequence();
    /// Takes logits that the generation's input asked for.
    void accept(int position, std::span<const float> logits);
    void end(Finish finish, const std::string& detail = {});
    /// Posts a report, if there is anything to tell.
    void report();

    // The scheduler's notes.
    int64_t request = 0;                ///< Jobs that came together share a number above 0.
    int shared_length = 0;              ///< Of its tokens, how many another running job held too when it last started.
    bool is_following = false;          ///< It is waiting for another job to compute a prefix that they share.
    std::optional<int> awaited_length;  ///< The least that a follower is waiting for it to reach.
    std::optional<Restoration> restoration;

private:
    void note_output();

    int model_;
    Generation generation_;
    ReplyReader reader_;
    std::shared_ptr<Mailbox> mailbox_;
    std::optional<Sequence> sequence_;
    bool is_ready_ = false;
    bool has_started_ = false;
    Stopwatch age_;
    Usage usage_;
    Report news_;
    bool has_news_ = false;
};

}  // namespace quern
