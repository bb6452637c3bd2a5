#include "scheduler/job.h"

#include <utility>

#include "base/error.h"

namespace quern {

void Report::append(const Report& later) {
    for (const ReplyPiece& piece : later.pieces) add_piece(pieces, piece.kind, piece.text);
    tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
    scores.insert(scores.end(), later.scores.begin(), later.scores.end());
    prompt_scores.insert(prompt_scores.end(), later.prompt_scores.begin(), later.prompt_scores.end());
    end_score = later.end_score;
    pooled = later.pooled;
    usage = later.usage;
    finish = later.finish;
    detail = later.detail;
}

void Mailbox::post(Report report) {
    {
        const std::lock_guard lock(mutex_);
        reports_.push_back(std::move(report));
    }
    ring_();
}

std::optional<Report> Mailbox::take() {
    const std::lock_guard lock(mutex_);
    if (reports_.empty()) return std::nullopt;
    Report report = std::move(reports_.front());
    reports_.pop_front();
    return report;
}

Job::Job(int model, Generation generation, ReplyReader reader, std::shared_ptr<Mailbox> mailbox)
    : model_(model), generation_(std::move(generation)), reader_(std::move(reader)), mailbox_(std::move(mailbox)) {
    usage_.prompt_tokens = generation_.prompt_tokens();
}

void Job::run_in(Sequence sequence) {
    generation_.resume(sequence_.emplace(std::move(sequence)));
    if (!has_started_) usage_.wait_seconds = age_.seconds();
}

void Job::become_ready() {
    is_ready_ = true;
    if (std::exchange(has_started_, true)) return;
    usage_.cached_tokens = sequence_->length();
    has_news_ = true;
}

Sequence Job::release_sequence() {
    is_ready_ = false;
    restoration.reset();
    Sequence sequence = std::move(*sequence_);
    sequence_.reset();
    return sequence;
}

void Job::accept(int position, std::span<const float> logits) {
    if (finish()) return;
    bool is_last = position + 1 == std::ssize(generation_.tokens());
    try {
        generation_.accept(position, logits);
        if (generation_.pools()) is_last = generation_.status() != Generation::Status::Running;
        if (is_last) note_output();
    } catch (const Error& error) {
        return end(Finish::Refused, error.what());
    }
    if (!is_last) return;
    using Status = Generation::Status;
    if (reader_.stopped()) {
        end(Finish::StopString);
    } else if (reader_.parser().is_malformed()) {
        end(Finish::MalformedCall);
    } else if (generation_.status() == Status::Ended) {
        end(Finish::EndToken);
    } else if (generation_.status() != Status::Running) {
        end(generation_.status() == Status::ContextFull ? Finish::ContextFull : Finish::TokenLimit);
    }
}

void Job::note_output() {
    const std::span<const Token> output = generation_.output();
    if (output.size() <= 1) {
        usage_.prompt_seconds = age_.seconds() - usage_.wait_seconds;
    } else {
        usage_.output_seconds = age_.seconds() - usage_.wait_seconds - usage_.prompt_seconds;
    }
    usage_.output_tokens = static_cast<int>(output.size());

    std::vector<Score> scores = generation_.take_scores();
    if (!output.empty()) {
        const bool is_shown = generation_.status() != Generation::Status::Ended;
        if (is_shown) news_.tokens.push_back(output.back());
        if (is_shown && !scores.empty()) news_.scores.push_back(scores.back());
        if (!is_shown && !scores.empty()) news_.end_score = scores.back();
        if (!scores.empty()) scores.pop_back();
    }
    news_.prompt_scores = std::move(scores);
    news_.pooled = generation_.pooled();
    reader_.read(generation_, news_.pieces);
    usage_.reasoning_tokens = reader_.reasoning_tokens();
    has_news_ = true;
}

void Job::end(Finish finish, const std::string& detail) {
    reader_.finish(news_.pieces);
    if (finish == Finish::EndToken && reader_.parser().is_in_call()) finish = Finish::MalformedCall;
    news_.finish = reader_.stopped() ? Finish::StopString : finish;
    news_.detail = reader_.stopped() ? reader_.stop_found() : detail;
    has_news_ = true;
}

void Job::report() {
    if (!std::exchange(has_news_, false)) return;
    usage_.drafts = generation_.draft_counts;
    news_.usage = usage_;
    const std::optional<Finish> finish = news_.finish;
    mailbox_->post(std::exchange(news_, {}));
    news_.finish = finish;
}

}  // namespace quern
