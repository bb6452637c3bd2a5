#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/call.h"
#include "server/query.h"

namespace quern::server {

/// A query's jobs, from the side of the call that waits for them. They are abandoned with it.
class Answer {
public:
    /// Refuses a query that cannot run, and throws 429 if the queue has no room for it. The query must outlive it.
    Answer(Call& call, const Query& query);
    Answer(const Answer&) = delete;
    Answer& operator=(const Answer&) = delete;
    ~Answer();

    struct News {
        int choice;     ///< Counts through the choices of each prompt in turn.
        bool is_first;  ///< Of that choice.
        Report report;
    };
    /// Empty once every choice has finished. Throws if one has failed.
    std::optional<News> next();
    void wait_for_all();

    int size() const { return static_cast<int>(choices_.size()); }
    /// All of a choice's reports so far, as one.
    const Report& operator[](int choice) const { return choices_[choice].whole; }
    /// Of them all, with each prompt counted once.
    Usage usage() const;

private:
    struct Choice {
        std::shared_ptr<Mailbox> mailbox;
        Report whole{};
        bool has_reported = false;
    };

    std::unique_ptr<Job> make_job(const Prompt& prompt, const ReplyPlan& plan, uint64_t seed);

    Call& call_;
    const Query& query_;
    std::shared_ptr<const Bell> bell_;  // shared with the mailboxes, which can outlive this
    std::vector<Choice> choices_;
    int unfinished_ = 0;
    int next_choice_ = 0;
};

}  // namespace quern::server
