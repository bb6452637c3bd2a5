#include "support/drafting.h"

#include <list>

#include "backend/reference/reference_backend.h"
#include "checkpoint/made_rows.h"
#include "engine/drafting/estimates.h"
#include "support/errors.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::case_path;
using test::converse;
using test::Outcome;
using test::predictor_path;
using test::Table;
using test::trace_case;

EngineOptions plain_options(TensorType kv_type = TensorType::F16) { return test::engine_options(2, 32, kv_type); }

EngineOptions drafting_options(DraftOptions draft, int length = 3) {
    EngineOptions options = plain_options();
    options.draft = std::move(draft);
    options.draft.shortest = options.draft.longest = length;  // so that the clock plays no part
    return options;
}

DraftOptions small_model(const std::string& name) {
    return {.model = std::make_shared<const Model>(trace_case(case_path(name)))};
}

/// Every token and its log-probabilities are the same, though drafts were both accepted and taken back.
void expect_no_change(const Outcome& drafted, const Outcome& plain) {
    EXPECT_EQ(drafted.scores, plain.scores);
    EXPECT_GT(drafted.drafts.accepted, 0);
    EXPECT_LT(drafted.drafts.accepted, drafted.drafts.tried);
    EXPECT_LT(drafted.steps, plain.steps);
}

class KindOfState : public testing::TestWithParam<std::string> {
protected:
    const Model model = trace_case(case_path(GetParam()));
    const test::Prompt prompt = test::case_prompt(model, case_path(GetParam()), 20);
};

TEST_P(KindOfState, LookupAndADraftModelChangeNothing) {
    for (const float temperature : {0.0F, 1.0F}) {
        const Outcome plain = converse(model, plain_options(), prompt, temperature);
        EXPECT_EQ(plain.drafts.tried, 0);
        expect_no_change(converse(model, drafting_options({.looks_up = true}), prompt, temperature), plain);
        expect_no_change(converse(model, drafting_options(small_model("qwen2")), prompt, temperature), plain);
    }
}

INSTANTIATE_TEST_SUITE_P(All, KindOfState,
                         testing::Values("llama", "mistral", "llama4_chunks", "rwkv7", "mamba", "qwen3_5", "glm_dsa",
                                         "mllama", "t5"),
                         [](const auto& info) { return info.param; });

/// So its own state went back correctly too, since a wrong one would soon guess otherwise.
TEST(DraftModel, TheModelItselfIsAlwaysRightAlsoWhenSampling) {
    for (const char* name : {"llama", "mistral", "qwen3_5"}) {
        const Model model = trace_case(case_path(name));
        const test::Prompt prompt = test::case_prompt(model, case_path(name), 100);
        const Outcome outcome = converse(model, drafting_options(small_model(name)), prompt, 1);
        EXPECT_GT(outcome.drafts.tried, 60) << name;
        EXPECT_EQ(outcome.drafts.accepted, outcome.drafts.tried) << name;
    }
}

TEST(DraftModel, OneThatIsRecurrentOrShortOfMemoryChangesNothing) {
    const Model model = trace_case(case_path("llama"));
    const test::Prompt prompt = test::case_prompt(model, case_path("llama"), 20);
    const Outcome plain = converse(model, plain_options(), prompt, 1);
    EngineOptions options = drafting_options(small_model("qwen3_5"));
    expect_no_change(converse(model, options, prompt, 1), plain);

    const EnginePlan ample(model, options);
    options.memory = ample.fixed_bytes() + ample.draft_plan()->state_bytes(1) + 2 * ample.state_bytes(128);
    EXPECT_LT(EnginePlan(model, options).draft_plan()->context(), ample.draft_plan()->context());
    EXPECT_EQ(converse(model, options, prompt, 1).scores, plain.scores);
}

TEST(DraftModel, ServesFourSequencesInAStep) {
    const Model model = trace_case(case_path("llama"));
    const auto generate = [&](EngineOptions options) {
        options.sequences = 5;
        Engine engine(model, options);
        std::list<Sequence> sequences;
        std::vector<Generation> generations;
        for (const Token first : {1, 2, 3, 4, 5}) {
            generations.emplace_back(engine, sequences.emplace_back(engine.new_sequence()),
                                     Request{{first, 2}, 20, test::among_few_tokens(1, 7), {}});
        }
        for (int step = 0; step < 2; ++step) Generation::step(engine, generations);
        const auto drafted = std::ranges::count_if(generations, [](auto& one) { return one.draft_counts.tried > 0; });
        std::vector<std::vector<Token>> outputs;
        for (const Generation& generation : generations) {
            while (generation.status() == Generation::Status::Running) Generation::step(engine, generations);
            outputs.emplace_back(generation.output().begin(), generation.output().end());
        }
        return std::pair(drafted, outputs);
    };
    const auto [drafted, outputs] = generate(drafting_options(small_model("llama")));
    EXPECT_EQ(drafted, 4);
    EXPECT_EQ(outputs, generate(plain_options()).second);
}

TEST(Drafts, StopAtAnEndTokenTheLimitAndAFullContext) {
    const Model model = trace_case(case_path("qwen3_5"));
    const auto generate = [&](EngineOptions options, std::optional<int> limit, std::vector<Token> ends) {
        options.context = 30;
        Engine engine(model, options);
        Sequence sequence = engine.new_sequence();
        Generation generation(engine, sequence, {{1, 2}, limit, test::among_few_tokens(1, 7), std::move(ends)});
        while (generation.status() == Generation::Status::Running) Generation::step(engine, {&generation, 1});
        return std::tuple(std::vector(generation.tokens().begin(), generation.tokens().end()), generation.status(),
                          sequence.length());
    };
    const EngineOptions drafting = drafting_options(small_model("qwen3_5"), 8);
    for (const std::optional<int> limit : {std::optional<int>(), {1}, {2}, {5}})
        EXPECT_EQ(generate(drafting, limit, {}), generate(plain_options(), limit, {}));
    for (const Token end : {3, 4, 5}) EXPECT_EQ(generate(drafting, {}, {end}), generate(plain_options(), {}, {end}));
}

/// Tokens that a head of centroids does not score have minus infinity in the files.
double guessing_error(Table found, const Checkpoint& expected, const std::string& name) {
    Table exact = test::table_of(expected.tensors.at(name));
    for (size_t row = 0; row < exact.size(); ++row) {
        for (size_t i = 0; i < exact[row].size(); ++i) {
            if (std::isinf(exact[row][i]) && found.at(row)[i] < -1e20) exact[row][i] = found[row][i] = 0;
        }
    }
    return test::worst_relative_error(found, exact);
}

class Predictor : public testing::TestWithParam<std::string> {
protected:
    void expect_the_references_guesses(const Model& model, const std::string& prefix = "",
                                       const Engine::MakeBackend& make_backend = {}) const {
        Engine engine(model, plain_options(TensorType::F32), make_backend);
        const auto [first, chained] = test::guesses_of(engine, prompt.tokens);
        EXPECT_LT(guessing_error(first, expected, prefix + "guesses"), 1e-4);
        EXPECT_LT(guessing_error(chained, expected, prefix + "chained"), 1e-4);
    }

    const fs::path folder = predictor_path(GetParam());
    const Checkpoint expected = Checkpoint::open(folder / "expected.gguf");
    const Model plain = trace_case(folder);
    const test::Prompt prompt = test::case_prompt(plain, folder);
};

TEST_P(Predictor, MatchesTransformers) {
    for (const fs::path& checkpoint : test::checkpoints_of(folder))
        expect_the_references_guesses(test::with_predictor(checkpoint));
    expect_the_references_guesses(test::with_predictor(folder), "", make_reference_backend);
    if (!plain.graph.predictor) {
        expect_the_references_guesses(test::with_predictor(folder, "assistant-ik.gguf"));
        expect_the_references_guesses(test::with_predictor(folder, "assistant.gguf"), "dense_");
    }
}

TEST_P(Predictor, ChangesNothing) {
    const Model model = test::with_predictor(folder);
    EXPECT_TRUE(test::same_bits(logits_of(model, plain_options(), prompt), logits_of(plain, plain_options(), prompt)));
    for (const float temperature : {0.0F, 1.0F}) {
        const Outcome without = converse(plain, plain_options(), prompt, temperature);
        expect_no_change(converse(model, drafting_options({}), prompt, temperature), without);
        expect_no_change(converse(model, drafting_options({.looks_up = true}), prompt, temperature), without);
    }
}

/// The prompt comes in chunks, and drafts then overwrite what follows it, so this checks what the cache is filled with.
TEST_P(Predictor, DraftsWhatItsLogitsSay) {
    const Model model = test::with_predictor(folder);
    EngineOptions options = drafting_options({}, 1);
    Engine engine(model, options);
    Sequence sequence = engine.new_sequence();
    const Request request{prompt.tokens, 60, {.logit_bias = {{3, 2}, {4, 2}}, .temperature = 0}, {}};
    Generation generation(engine, sequence, request);
    std::vector<std::pair<size_t, bool>> tries;  // the tokens before each, and whether it was right
    while (generation.status() == Generation::Status::Running) {
        const auto [length, before] = std::pair(generation.tokens().size(), generation.draft_counts);
        Generation::step(engine, {&generation, 1});
        if (generation.draft_counts.tried > before.tried)
            tries.emplace_back(length, generation.draft_counts.accepted > before.accepted);
    }
    const Table logits = test::guesses_of(engine, generation.tokens()).first;
    Sampler sampler(request.sampling, engine.vocabulary());
    EXPECT_GT(tries.size(), 25);
    for (const auto& [length, was_right] : tries)
        EXPECT_EQ(was_right, sampler.sample(logits[length - 2], {}) == generation.tokens()[length]) << length;
}

INSTANTIATE_TEST_SUITE_P(All, Predictor, testing::ValuesIn(test::cases_with("expected.gguf", predictor_path(""))),
                         [](const auto& info) { return info.param; });

TEST(Predictors, UseTheExtraHeadOfIkLlamaCpp) {
    Checkpoint checkpoint = Checkpoint::open(predictor_path("qwen3_5") / "model.gguf");
    const Model usual = test::grafted(Model::trace(checkpoint));
    checkpoint.tensors["output_extra.weight"] = scaled(checkpoint.tensors.at("output.weight"), -1);
    const Model extra = test::grafted(Model::trace(checkpoint));
    const test::Prompt prompt{{1, 2, 3, 4}};
    Engine with(extra, plain_options(TensorType::F32));
    Engine without(usual, plain_options(TensorType::F32));
    Table negated = test::guesses_of(without, prompt.tokens).first;
    for (std::vector<float>& row : negated) std::ranges::transform(row, row.begin(), std::negate());
    EXPECT_LT(test::worst_relative_error(test::guesses_of(with, prompt.tokens).first, negated), 1e-6);
    EXPECT_TRUE(test::same_bits(logits_of(extra, plain_options(), prompt), logits_of(usual, plain_options(), prompt)));
}

TEST(Predictors, AFileThatCountsTheLayerButLacksItStillLoads) {
    for (const char* missing : {"blk.2.", "blk.2.nextn.", "blk.2.post_attention_norm"}) {
        Checkpoint checkpoint = Checkpoint::open(predictor_path("qwen3_5") / "model.gguf");
        std::erase_if(checkpoint.tensors, [&](const auto& entry) { return entry.first.starts_with(missing); });
        EXPECT_EQ(Model::trace(checkpoint).graph.predictor, nullptr);
    }
}

TEST(Predictors, AnAssistantNeedsItsOwnModel) {
    const Checkpoint assistant = Checkpoint::open(predictor_path("gemma4") / "assistant");
    EXPECT_ERROR(Model::trace(assistant), "pass this with --draft");
    for (const char* name : {"llama", "rwkv7", "gemma4_small"})
        EXPECT_ERROR(trace_case(case_path(name)).take_assistant(assistant), "made for another model");
}

TEST(Estimates, ARowsCostFollowsTheClockUnlessItIsNotTimed) {
    StepCosts timed(1, true);
    StepCosts fixed(1, false);
    const double assumed = fixed.row_cost();
    EXPECT_TRUE(timed.needs_plain_step());
    for (StepCosts* costs : {&timed, &fixed}) {
        for (const double seconds : {0.5, 0.1, 0.1}) costs->note_step(0, seconds);  // the first is slow
        EXPECT_FALSE(costs->needs_plain_step());
        for (int step = 0; step < 40; ++step) costs->note_step(4, 0.1 + 4 * 0.06);
    }
    EXPECT_NEAR(timed.row_cost(), 0.6, 0.03);
    EXPECT_TRUE(timed.needs_plain_step());
    EXPECT_EQ(fixed.row_cost(), assumed);
    EXPECT_FALSE(fixed.needs_plain_step());
}

TEST(Estimates, ADrafterThatIsNeverRightGetsOnePercentOfTheTimeAndCanComeBack) {
    TrackRecord record(0.3);
    for (int i = 0; i < 100; ++i) record.note_guess(7, false);
    EXPECT_LT(record.surplus(1, 0.1), record.cost());
    int trials = 0;
    for (int step = 0; step < 3000; ++step) {
        record.earn_trial();
        if (!record.can_afford_trial()) continue;
        record.pay_for_trial(record.cost());
        ++trials;
    }
    EXPECT_NEAR(trials, 100, 2);
    for (int i = 0; i < 30; ++i) record.note_guess(7, true);
    EXPECT_GT(record.surplus(1, 0.1), record.cost());
}

}  // namespace
}  // namespace quern
