#include "server/answer.h"

#include <algorithm>
#include <random>

namespace quern::server {

Answer::Answer(Call& call, const Query& query) : call_(call), query_(query), bell_(std::make_shared<const Bell>()) {
    SchedulerThread& scheduler = call.service().scheduler;
    if (const auto count = std::ssize(query.prompts) * query.choices; count > scheduler.capacity()) {
        const std::string message = fmt::format(
            "n asks for {} choices in all, and the server has room for {}; ask for fewer", count, scheduler.capacity());
        throw HttpError(400, message, "n");
    }
    const uint64_t seed = query.seed ? *query.seed : std::random_device()();
    std::vector<std::unique_ptr<Job>> jobs;
    std::optional<ReplyPlan> plain;
    for (const Prompt& prompt : query.prompts) {
        if (!prompt.reply && !plain) plain = ReplyPlan::of_plain_text(query.form);
        const ReplyPlan& plan = prompt.reply ? *prompt.reply : *plain;
        for (int choice = 0; choice < query.choices; ++choice) jobs.push_back(make_job(prompt, plan, seed + choice));
    }
    unfinished_ = size();
    scheduler.submit(std::move(jobs));
}

Answer::~Answer() {
    for (const Choice& choice : choices_) choice.mailbox->abandon();
}

std::unique_ptr<Job> Answer::make_job(const Prompt& prompt, const ReplyPlan& plan, uint64_t seed) {
    const ServedModel& model = query_.model;
    Request request{.prompt = prompt.tokens,
                    .max_tokens = query_.max_tokens,
                    .sampling = query_.sampling,
                    .end_tokens = query_.ignores_end ? std::vector<Token>() : model.ends.tokens,
                    .images = prompt.images,
                    .strengths = query_.strengths,
                    .boundaries = prompt.boundaries,
                    .rivals = query_.rivals,
                    .scores_prompt = query_.scores_prompt,
                    .reuses_state = query_.reuses_state,
                    .guide = Guide::of(plan, model.replies),
                    .pools = query_.pools,
                    .second_text = prompt.second_text};
    request.sampling.seed = seed;
    std::vector<std::string> stops = query_.stops;
    if (model.ends.turn_separator && prompt.kind != Prompt::Kind::Text && !query_.ignores_end && !plan.syntax.is_exact)
        stops.push_back(*model.ends.turn_separator);
    const bool starts_text = prompt.kind == Prompt::Kind::Turn || model.plan().senses().source;
    const auto start = starts_text ? TextStream::Start::Text : TextStream::Start::Continuation;
    choices_.push_back({std::make_shared<Mailbox>([bell = bell_] { bell->ring(); })});
    return std::make_unique<Job>(call_.index_of(model), Generation(model.plan(), std::move(request)),
                                 ReplyReader(plan, model.replies, start, std::move(stops)), choices_.back().mailbox);
}

std::optional<Answer::News> Answer::next() {
    for (int empty = 0; unfinished_ > 0;) {
        const int index = std::exchange(next_choice_, (next_choice_ + 1) % size());
        Choice& choice = choices_[index];
        std::optional<Report> report = choice.mailbox->take();
        if (!report) {
            if (++empty % size() == 0) call_.wait_for(*bell_);
            continue;
        }
        if (report->finish == Finish::Refused) throw HttpError(400, report->detail);
        if (report->finish == Finish::Unavailable) throw HttpError(503, report->detail);
        if (report->finish == Finish::MalformedCall)
            throw HttpError(500, "the model wrote a malformed tool call; try again");
        // A turn separator is the model's way to end, not the client's.
        if (report->finish == Finish::StopString && std::ranges::count(query_.stops, report->detail) == 0) {
            report->finish = Finish::EndToken;
            report->detail.clear();
        }
        if (report->finish) --unfinished_;
        choice.whole.append(*report);
        return News{index, !std::exchange(choice.has_reported, true), *std::move(report)};
    }
    return std::nullopt;
}

void Answer::wait_for_all() {
    while (next()) continue;
}

Usage Answer::usage() const {
    Usage total = choices_.front().whole.usage;
    for (int index = 1; index < size(); ++index) {
        const Usage& usage = choices_[index].whole.usage;
        total.output_tokens += usage.output_tokens;
        total.reasoning_tokens += usage.reasoning_tokens;
        total.drafts += usage.drafts;
        total.output_seconds = std::max(total.output_seconds, usage.output_seconds);
        if (index % query_.choices != 0) continue;
        total.prompt_tokens += usage.prompt_tokens;
        total.cached_tokens += usage.cached_tokens;
        total.prompt_seconds = std::max(total.prompt_seconds, usage.prompt_seconds);
    }
    return total;
}

}  // namespace quern::server
