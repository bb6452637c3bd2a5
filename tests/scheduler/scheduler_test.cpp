#include <cmath>

#include "scheduler/rig.h"
#include "scheduler/token_budget.h"
#include "support/drafting.h"
#include "support/errors.h"
#include "support/wide_models.h"

namespace quern::test {
namespace {

using testing::ElementsAre;

class EachKind : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Scheduler, EachKind, testing::ValuesIn(kKinds), [](const auto& kind) { return kind.param; });

TEST_P(EachKind, ResultsAreTheSameAmongOthersAndFromTheCache) {
    Rig rig(GetParam());
    std::vector<Request> requests;
    std::vector<Ticket> tickets;
    for (int i = 0; i < 17; ++i) {
        requests.push_back(rig.request(5 + 9 * i, 30 - i, i));
        tickets.push_back(rig.add(requests.back()));
        rig.scheduler.turn();
    }
    rig.drain();
    for (const int i : {0, 7, 16}) {
        EXPECT_EQ(tickets[i].whole().scores, scores_alone(rig.model(), requests[i]));
        EXPECT_EQ(tickets[i].whole().finish, Finish::TokenLimit);
        EXPECT_EQ(rig.cached_for(requests[i]), requests[i].prompt.size() - 1);
    }
}

TEST_P(EachKind, ATurnComputesOnlyItsNewMessageAndAnEditResumesBeforeIt) {
    Rig rig(GetParam());
    Request chat = rig.request(20, 12, 0);
    int boundary = 0;
    for (int turn = 0; turn < 10; ++turn) {
        boundary = static_cast<int>(chat.prompt.size());
        chat.boundaries = {boundary};
        chat.prompt.insert(chat.prompt.end(), 70, turn);
        const Report report = rig.run(chat);
        EXPECT_EQ(report.usage.cached_tokens, turn == 0 ? 0 : boundary - 1);  // the last output was never fed in
        rig.run(rig.request(30, 3, 100 + turn));
        if (turn < 9) chat.prompt.insert(chat.prompt.end(), report.tokens.begin(), report.tokens.end());
    }
    EXPECT_EQ(rig.cached_for(chat), chat.prompt.size() - 1) << "regenerated";
    chat.prompt[boundary] = 11;
    EXPECT_EQ(rig.cached_for(chat), boundary) << "edited";
}

TEST_P(EachKind, JobsThatArriveTogetherComputeTheirCommonPrefixOnce) {
    Rig rig(GetParam());
    std::vector<Request> requests(4, rig.request(150, 2, 1));
    std::vector<Ticket> tickets;
    for (Token i = 0; i < 4; ++i) {
        requests[i].prompt.insert(requests[i].prompt.end(), 80, i);
        tickets.push_back(rig.add(requests[i]));
    }
    rig.drain();
    EXPECT_EQ(rig.counts().computed_tokens, 150 + 4 * 81);
    EXPECT_EQ(tickets[3].whole().usage.cached_tokens, 150);
    EXPECT_EQ(tickets[3].whole().scores, scores_alone(rig.model(), requests[3]));
}

TEST_P(EachKind, ATightBudgetChangesNoResult) {
    Rig rig(GetParam(), {.memory = memory_for(GetParam(), 330)});
    std::vector<Ticket> tickets;
    for (int i = 0; i < 4; ++i) tickets.push_back(rig.add(rig.request(10, 300, i)));
    rig.drain();
    for (int i = 0; i < 4; ++i)
        EXPECT_EQ(tickets[i].whole().scores, scores_alone(rig.model(), rig.request(10, 300, i))) << i;
    // State that does not grow is never short once it has been admitted.
    if (GetParam() != "rwkv7" && GetParam() != "mistral") EXPECT_GT(rig.counts().pauses, 0);
}

/// Jobs come and go, and some share a prefix. Returns the counts.
SchedulerStatus::Model expect_drafts_to_change_nothing(const Model& plain, const Model& model, EngineOptions options) {
    options.draft.shortest = options.draft.longest = 2;
    const LoadableModel alone(plain, options);
    Rig rig({std::make_shared<const LoadableModel>(model, options)}, {.memory = options.memory});
    std::vector<Request> requests;
    std::vector<Ticket> tickets;
    for (int i = 0; i < 5; ++i) {
        Request& request = requests.emplace_back(random_request(alone, 10 + 25 * i, 80 - 9 * i, i / 2));
        for (Token& token : request.prompt) token = alone.plan.count_images({&token, 1}) > 0 ? token : token % 20;
        request.sampling = among_few_tokens(static_cast<float>(i % 2), i);
        tickets.push_back(rig.add(request));
        for (int turn = 0; turn < 4; ++turn) rig.scheduler.turn();
    }
    rig.drain();
    DraftCounts reported;
    for (size_t i = 0; i < tickets.size(); ++i) {
        EXPECT_EQ(tickets[i].whole().scores, scores_alone(alone, requests[i])) << i;
        reported += tickets[i].whole().usage.drafts;
    }
    EXPECT_EQ(reported.tried, rig.counts().drafted_tokens);
    EXPECT_EQ(reported.accepted, rig.counts().accepted_tokens);
    return rig.counts();
}

TEST_P(EachKind, DraftsChangeNoResultInAnyBudget) {
    const auto usual = loadable(GetParam(), kAmple);
    EngineOptions options = usual->options;
    options.draft.looks_up = true;
    EXPECT_GT(expect_drafts_to_change_nothing(usual->model, usual->model, options).accepted_tokens, 10);
    options.memory = memory_for(GetParam(), 260);
    expect_drafts_to_change_nothing(usual->model, usual->model, options);
}

TEST(Scheduler, PredictorsAndDraftModelsChangeNoResult) {
    EngineOptions options = loadable("llama", kAmple)->options;
    for (const char* name : {"qwen3_5", "gemma4"}) {
        Model model = with_predictor(predictor_path(name));
        model.add_features(/*keeps_logits=*/true);
        EXPECT_GT(expect_drafts_to_change_nothing(trace_case(predictor_path(name)), model, options).accepted_tokens,
                  20);
    }
    const Model model = trace_case(case_path("rwkv7"));
    options.draft.model = std::make_shared<const Model>(trace_case(case_path("mistral")));
    EXPECT_GT(expect_drafts_to_change_nothing(model, model, options).accepted_tokens, 10);
}

TEST(Scheduler, DraftingSurvivesMoreJobsThanAStepHasRowsFor) {
    EngineOptions options = loadable("llama", kAmple, /*batch=*/4)->options;
    options.draft = {.looks_up = true, .shortest = 2};
    Rig rig({std::make_shared<const LoadableModel>(trace_case(case_path("llama")), options)}, {.memory = kAmple});
    std::vector<Ticket> tickets;
    for (int i = 0; i < 9; ++i) tickets.push_back(rig.add(rig.request(1 + i % 3, 20, i)));
    rig.drain();
    for (int i = 0; i < 9; ++i)
        EXPECT_EQ(tickets[i].whole().scores, scores_alone(rig.model(), rig.request(1 + i % 3, 20, i)));
}

TEST(Scheduler, ARecurrentModelGoesOnDraftingWhenItsCacheIsFull) {
    const auto usual = loadable("rwkv7", kAmple);
    EngineOptions options = usual->options;
    options.draft = {.looks_up = true, .shortest = 2};
    options.memory = usual->plan.fixed_bytes() + 20 * usual->plan.capacity().state.slot_bytes;
    Rig rig({std::make_shared<const LoadableModel>(usual->model, options)}, {.memory = options.memory});
    for (int i = 0; i < 25; ++i) {
        Request request = rig.request(10, 30, i);
        request.sampling = among_few_tokens(0, i);
        EXPECT_GT(rig.run(request).usage.drafts.tried, 0) << i;
    }
}

TEST(Scheduler, ExpertsOnDiskChangeNoResult) {
    const Model model = mixture_model();
    EngineOptions options = engine_options(2, 16, TensorType::F16);
    options.memory = EnginePlan(model, options).fixed_bytes();
    Rig rig({std::make_shared<const LoadableModel>(model, options)}, {.memory = options.memory});
    const Request request{{1, 2, 3, 4, 5}, 12, {}, {}, {}, {}, {}, 3};
    EXPECT_EQ(rig.run(request).scores, scores_alone(rig.model(), request));
    EXPECT_GT(rig.counts().expert_reads, 0);
    EXPECT_GT(rig.counts().expert_uses, 30);
}

TEST_P(EachKind, AnAbandonedJobStopsAtOnceAndItsWorkIsKept) {
    Rig rig(GetParam());
    const Request request = rig.request(400, 3, 2);
    Ticket ticket = rig.add(request);
    while (rig.counts().computed_tokens < 100) rig.scheduler.turn();
    const int64_t computed = rig.counts().computed_tokens;
    ticket.mailbox->abandon();
    rig.drain();
    EXPECT_EQ(ticket.whole().finish, Finish::Abandoned);
    EXPECT_EQ(rig.counts().computed_tokens, computed);
    EXPECT_EQ(rig.cached_for(request), computed);
}

TEST(Scheduler, ARecurrentModelHasSnapshotsAtIntervals) {
    Rig rig("rwkv7");
    Request request = rig.request(2500, 1, 0);
    rig.run(request);
    request.prompt[2300] += 1;
    EXPECT_EQ(rig.run(request).usage.cached_tokens, 2 * Generation::kSnapshotInterval);
}

TEST(Scheduler, IntervalsNeverDisplaceTheLatestBoundaries) {
    EngineOptions options = loadable("rwkv7", kAmple)->options;
    options.context = 0;
    Rig rig({std::make_shared<LoadableModel>(trace_case(case_path("rwkv7")), options)}, {.memory = kAmple});
    Request request = rig.request(3000, 12'000, 0);
    request.boundaries = {10, 2980, 2990};
    rig.run(request);
    request.max_tokens = 1;
    for (const int boundary : {2999, 2990, 2980, 10}) {
        request.prompt[boundary] += 1;
        EXPECT_EQ(rig.run(request).usage.cached_tokens, boundary);
    }
}

TEST(Scheduler, AFollowerDoesNotWaitForAnUnrelatedPrompt) {
    Rig rig("llama");
    rig.add(rig.request(2000, 1, 0));
    rig.add(rig.request(3000, 1, 1));
    Ticket follower = rig.add(rig.request(40, 1, 1));
    for (int turn = 0; turn < 4; ++turn) rig.scheduler.turn();
    EXPECT_TRUE(follower.whole().finish);
    EXPECT_EQ(follower.whole().usage.cached_tokens, 39);
}

TEST(Scheduler, OthersStartOnceAPausedJobIsAbandoned) {
    Rig rig("llama", {.memory = memory_for("llama", 1000)});
    Ticket first = rig.add(rig.request(5, 900, 0));
    const Ticket paused = rig.add(rig.request(5, 900, 1));
    while (rig.counts().pauses == 0) rig.scheduler.turn();
    paused.mailbox->abandon();
    Ticket small = rig.add(rig.request(5, 1, 2));
    rig.scheduler.turn();
    EXPECT_TRUE(small.whole().finish);
    EXPECT_FALSE(first.whole().finish);
}

TEST(Scheduler, AnotherImageIsAnotherPrefix) {
    Rig rig("mllama");
    Request request = rig.request(40, 3, 0);
    rig.run(request);
    request.images = rig.request(40, 3, 1).images;
    EXPECT_EQ(rig.cached_for(request), 2);
}

TEST(Scheduler, ALongPromptNeitherFreezesAStreamNorHoldsUpAShortPrompt) {
    Rig rig("llama", {.memory = kAmple, .chunk_beside_streams = 16});
    Ticket stream = rig.add(rig.request(5, 500, 0));
    rig.scheduler.turn();
    Ticket long_one = rig.add(rig.request(1000, 1, 1));
    Ticket short_one = rig.add(rig.request(20, 1, 2));
    for (int turn = 1; turn <= 10; ++turn) {
        const int64_t before = rig.counts().computed_tokens;
        rig.scheduler.turn();
        EXPECT_EQ(rig.counts().computed_tokens - before, 17);
        EXPECT_EQ(stream.whole().tokens.size(), 1 + turn);
    }
    EXPECT_TRUE(short_one.whole().finish);
    EXPECT_FALSE(long_one.whole().finish);
}

TEST(ShareTokens, GeneratingFirstThenHalfToTheOldestThenTheShortest) {
    const auto shares = [](std::vector<Demand> demands, int budget) { return share_tokens(demands, budget); };
    EXPECT_THAT(shares({{900, 900}, {1, 1}, {50, 50}, {10, 10}}, 65), ElementsAre(32, 1, 22, 10));
    EXPECT_THAT(shares({{100, 100}, {100, 100}}, 64), ElementsAre(64, 0));
    EXPECT_THAT(shares({{100, 5}, {200, 200}}, 64), ElementsAre(5, 59));
    EXPECT_THAT(shares({{1, 1}, {1, 1}, {9, 9}, {1, 1}}, 2), ElementsAre(1, 1, 0, 0));
}

TEST(Scheduler, NoMoreThanTheLimitRunAtOnce) {
    Rig rig("llama", {.memory = kAmple, .parallel = 2});
    for (int i = 0; i < 5; ++i) rig.add(rig.request(4, 5, i));
    rig.scheduler.turn();
    EXPECT_EQ(rig.scheduler.status().running_jobs, 2);
    EXPECT_EQ(rig.scheduler.status().waiting_jobs, 3);
}

TEST(Scheduler, TheCacheLosesItsOldestEntryFirstAndFromItsEnd) {
    Rig rig("llama", {.memory = memory_for("llama", 9 * kPagePositions)});  // ten pages
    for (int seed = 0; seed < 3; ++seed) rig.run(rig.request(4 * kPagePositions, 1, seed));
    EXPECT_EQ(rig.run(rig.request(2 * kPagePositions + 1, 0, 0)).usage.cached_tokens, 2 * kPagePositions);
    EXPECT_EQ(rig.cached_for(rig.request(4 * kPagePositions, 1, 2)), 4 * kPagePositions - 1);
}

TEST(Scheduler, TheBudgetBoundsTheContext) {
    Rig rig("llama", {.memory = memory_for("llama", 200)});
    EXPECT_EQ(rig.model().plan.context(), 256);
    EXPECT_ERROR(rig.add(rig.request(257, 1, 0)),
                 "257 tokens, but the context holds 256; shorten it or raise --memory");
    const Report report = rig.run(rig.request(250, 100, 0));
    EXPECT_EQ(report.finish, Finish::ContextFull);
    EXPECT_EQ(report.tokens.size(), 7);
    EXPECT_ERROR(loadable("llama", 1000), "and the budget is 1 kB; raise --memory");
}

TEST(Scheduler, ImagesThatCannotFitAreRefused) {
    const EnginePlan plan = loadable("mllama", kAmple)->plan;
    Rig rig("mllama", {.memory = plan.fixed_bytes() + plan.state_bytes(1)});
    const Report report = rig.run(rig.request(10, 1, 0));
    EXPECT_EQ(report.finish, Finish::Refused);
    EXPECT_THAT(report.detail, testing::HasSubstr("do not fit in memory"));
}

TEST(Scheduler, AJobThatCannotBeSampledFailsAlone) {
    Rig rig("llama");
    Request hopeless = rig.request(5, 5, 0);
    for (Token token = 0; token < rig.model().plan.vocabulary(); ++token)
        hopeless.sampling.logit_bias.emplace_back(token, -HUGE_VALF);
    Ticket ticket = rig.add(hopeless);
    rig.cached_for(rig.request(5, 5, 1));
    EXPECT_EQ(ticket.whole().finish, Finish::Refused);
}

TEST(Scheduler, PromptScoresAreTheReferenceLogitsNormalised) {
    for (const std::string name : {"llama", "rwkv7"}) {
        Rig rig(name);
        const Table expected = table_of(read_gguf(case_path(name) / "expected.gguf").tensors.at("logits"));
        Request request{case_prompt(rig.model().model, case_path(name), 100).tokens, 0, {}, {}};
        request.rivals = 1;
        rig.run(request);  // the cache has no logits to offer
        request.scores_prompt = true;
        const Report report = rig.run(request);
        ASSERT_EQ(report.prompt_scores.size(), request.prompt.size() - 1);
        EXPECT_TRUE(report.tokens.empty());
        for (size_t i = 0; i < report.prompt_scores.size(); ++i) {
            double total = 0;
            for (const double logit : expected[i]) total += std::exp(logit);
            constexpr double kHalfPrecisionCache = 0.02;
            EXPECT_NEAR(report.prompt_scores[i].logprob, expected[i][request.prompt[i + 1]] - std::log(total),
                        kHalfPrecisionCache);
            EXPECT_NEAR(report.prompt_scores[i].rivals.at(0).logprob, std::ranges::max(expected[i]) - std::log(total),
                        kHalfPrecisionCache);
        }
    }
}

TEST(Scheduler, ModelsLoadOnDemandAndMakeWayForEachOther) {
    const size_t one = std::max(memory_for("llama", 100), memory_for("qwen2", 100));
    for (const size_t memory : {one, kAmple}) {
        Rig rig({loadable("llama", memory), loadable("qwen2", memory)}, {.memory = memory});
        EXPECT_FALSE(rig.counts(1).is_loaded);
        std::vector<Ticket> tickets;
        for (int i = 0; i < 4; ++i) tickets.push_back(rig.add(rig.request(20, 20, i), i % 2));
        rig.drain();
        for (int i = 0; i < 4; ++i)
            EXPECT_EQ(tickets[i].whole().scores, scores_alone(*rig.models[i % 2], rig.request(20, 20, i)));
        EXPECT_EQ(rig.counts(0).is_loaded, memory == kAmple);
        EXPECT_EQ(rig.counts(1).loads, memory == kAmple ? 1 : 2);
    }
}

TEST(Scheduler, AnIdleModelIsUnloadedAndABusyOneIsNot) {
    Rig rig("llama", {.memory = kAmple, .idle_time = std::chrono::seconds(0)});
    for (int round = 1; round <= 2; ++round) {
        EXPECT_EQ(rig.cached_for(rig.request(20, 20, 0)), 0);
        EXPECT_EQ(rig.counts().loads, round);
        EXPECT_EQ(rig.scheduler.status().bytes_in_use, 0);
    }
}

TEST(Scheduler, AFailedLoadFailsOnlyThatModelsJobs) {
    auto broken = std::make_shared<LoadableModel>(*loadable("qwen2", kAmple));
    broken->options.instruction_set = "abacus";
    Rig rig({loadable("llama", kAmple), broken}, {.memory = kAmple});
    Ticket ticket = rig.add(rig.request(5, 5, 0), 1);
    rig.cached_for(rig.request(5, 50, 1));
    EXPECT_EQ(ticket.whole().finish, Finish::Unavailable);
    EXPECT_THAT(ticket.whole().detail, testing::HasSubstr("abacus"));
}

}  // namespace
}  // namespace quern::test
