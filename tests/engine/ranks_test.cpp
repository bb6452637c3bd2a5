#include "backend/reference/reference_backend.h"
#include "base/proportion.h"
#include "checkpoint/random_weights.h"
#include "graph/passes.h"
#include "graph/weight_bytes.h"
#include "support/drafting.h"
#include "support/errors.h"
#include "support/thread_ranks.h"
#include "support/wide_models.h"

namespace quern {
namespace {

using enum TensorType;
using mpi::Split;
using test::case_path;
using test::logits_of;
using test::same_bits;
using test::Table;
using test::ThreadRanks;
using test::worst_relative_error;
using Shares = std::vector<double>;

constexpr double kTolerance = 1e-4;

EngineOptions options_for(TensorType kv_type, int batch = 48) {
    EngineOptions options = test::engine_options(1, batch, kv_type);
    options.images = 8;
    return options;
}

/// Steps without results; then a fork and its parent go different ways; then all of a prompt among others.
Table logits_of_every_kind_of_step(const Model& model, const EngineOptions& options, const test::Prompt& prompt) {
    Engine engine(model, options);
    Sequence sequence = engine.new_sequence();
    logits_up_to(engine, sequence, prompt, prompt.size() - 20, Engine::Logits::None);
    Sequence fork = sequence.fork();
    Table table = logits_up_to(engine, fork, test::reworded(engine, prompt), prompt.size());
    std::ranges::copy(logits_up_to(engine, sequence, prompt, prompt.size()), std::back_inserter(table));
    EXPECT_EQ(sequence.truncate(0) + fork.truncate(0), 0);
    std::ranges::copy(test::logits_in_company(engine, prompt), std::back_inserter(table));
    return table;
}

class OnRanks : public testing::TestWithParam<std::string> {
protected:
    const Model model = test::trace_case(case_path(GetParam()));
    const test::Prompt prompt = test::case_prompt(model, case_path(GetParam()), 72);  // past a page
};

TEST_P(OnRanks, ALayerSplitGivesTheSameBits) {
    const Table expected = logits_of_every_kind_of_step(model, options_for(F16), prompt);
    for (const Shares& shares : {Shares{1, 1}, Shares{1, 1, 1}, Shares{0, 1, 5}}) {
        ThreadRanks ranks(model, Split::Layer, shares);
        EXPECT_TRUE(same_bits(logits_of_every_kind_of_step(model, ranks.with(options_for(F16)), prompt), expected));
    }
}

TEST_P(OnRanks, ATensorSplitIsCloseAndDoesNotDependOnTheBatch) {
    const Table expected = logits_of_every_kind_of_step(model, options_for(F32), prompt);
    for (const Shares& shares : {Shares{1, 1}, Shares{1, 1, 1}, Shares{0, 3, 1, 2}}) {
        ThreadRanks ranks(model, Split::Tensor, shares);
        const Table found = logits_of_every_kind_of_step(model, ranks.with(options_for(F32)), prompt);
        EXPECT_LT(worst_relative_error(found, expected), kTolerance);
        EXPECT_TRUE(same_bits(logits_of(model, ranks.with(options_for(F32, 72)), prompt),
                              Table(found.end() - prompt.size(), found.end())));
    }
}

INSTANTIATE_TEST_SUITE_P(Tiny, OnRanks, testing::ValuesIn(test::cases_with("expected.gguf")),
                         [](const auto& info) { return info.param; });

class WideOnRanks : public testing::TestWithParam<std::string> {};

/// A changed last bit can round an activation the other way, so the split is held against the reference, which rounds
/// none. The median row counts, since a router's near tie may also turn.
TEST_P(WideOnRanks, BlocksAreCutWhole) {
    const Model model = test::random_wide_model(case_path(GetParam()), {Q4_K, Q8_0, IQ4_KS, Q4_0, Q6_K});
    const test::Prompt prompt = test::case_prompt(model, case_path(GetParam()), 9);
    const Table exact = logits_of(model, options_for(F32), prompt, make_reference_backend);
    const auto usual_error = [&](const EngineOptions& options) {
        std::vector<double> errors;
        for (const std::vector<float>& row : logits_of(model, options, prompt))
            errors.push_back(worst_relative_error({row}, {exact[errors.size()]}));
        std::ranges::sort(errors);
        return errors[errors.size() / 2];
    };
    ThreadRanks ranks(model, Split::Tensor, {1, 1, 1});
    EXPECT_LT(usual_error(ranks.with(options_for(F32))), 2 * usual_error(options_for(F32)));
}

INSTANTIATE_TEST_SUITE_P(Tiny, WideOnRanks, testing::ValuesIn(test::cases_with("wide.json")),
                         [](const auto& info) { return info.param; });

/// At published shapes. Each layer has at most so many exchanges, in each of which both ranks send.
TEST(Ranks, ATensorSplitHalvesEveryKindOfLayerWithFewExchanges) {
    const std::map<std::string, size_t> shapes{{"smollm3-3b", 2}, {"deepseek-v2-lite", 2}, {"qwen3.5-2b", 2},
                                               {"rwkv6-1.6b", 2}, {"rwkv7-1.5b", 2},       {"gpt-oss-20b", 2},
                                               {"bitnet-2b", 4},  {"gemma-3n-e2b", 2}};
    for (const auto& [name, exchanges] : shapes) {
        const Graph graph = Model::trace(with_random_weights("bench/shapes/" + name + ".json", Q8_0)).graph;
        const RankShare share = shard(prune_rows(graph), Shares{1, 1}, 1);
        EXPECT_LT(multiplied_bytes(share.graph), 0.58 * multiplied_bytes(graph)) << name;
        const auto sends = [](const RankShare::Channel& channel) { return channel.senders.back() == 1; };
        EXPECT_LE(std::ranges::count_if(share.channels, sends), exchanges * graph.layer_ends.size() + 4) << name;
    }
}

TEST(Ranks, NoValueFlowsBackUpAPipeline) {
    for (const std::string& name : test::cases_with("expected.gguf")) {
        const Graph graph = test::trace_case(case_path(name)).graph;
        const std::vector<int> layers = deal_in_proportion(static_cast<int>(graph.layer_ends.size()), Shares{1, 1, 1});
        for (const RankShare::Channel& channel : cut_layers(prune_rows(graph), layers, 0).channels) {
            for (const int receiver : channel.receivers)
                EXPECT_LT((channel.senders[0] + 2) % 3, (receiver + 2) % 3) << name;
        }
    }
}

TEST(Ranks, ExpertsTooNarrowToCutAreDealtWhole) {
    const Model model = test::mixture_model({Q8_0});  // four blocks wide
    const test::Prompt prompt{{1, 5, 7}};
    ThreadRanks ranks(model, Split::Tensor, {1, 1, 1, 1, 1, 1, 1, 1});
    const EnginePlan plan(model, ranks.with({}));
    for (const Spread::Rank& rank : std::span(plan.spread()->ranks).subspan(1))
        EXPECT_NEAR(1.0 * rank.weight_bytes / plan.weight_bytes(), 0.125, 0.045);
    EXPECT_LT(worst_relative_error(logits_of(model, ranks.with(options_for(F32)), prompt),
                                   logits_of(model, options_for(F32), prompt)),
              0.05);
}

TEST(Ranks, EncodersTakeWholeTexts) {
    for (const std::string& name : test::cases_with("model.safetensors", "tests/data/encoders")) {
        const Model model = test::trace_case("tests/data/encoders/" + name);
        const auto features = [&](const EngineOptions& options) {
            Engine engine(model, options);
            std::array sequences{engine.new_sequence(), engine.new_sequence(), engine.new_sequence()};
            const std::vector<Token> tokens{1, 5, 7, 2, 9, 4, 4, 8, 3, 6, 2, 1};
            std::vector<Engine::Input> inputs;
            for (Sequence& sequence : sequences)
                inputs.push_back({&sequence, std::span(tokens).subspan(inputs.size()), Engine::Logits::All});
            Table table;
            engine.run(inputs, [&](size_t, int, auto row) { table.emplace_back(row.begin(), row.end()); });
            return table;
        };
        const Table expected = features(options_for(F32));
        EXPECT_TRUE(same_bits(features(ThreadRanks(model, Split::Layer, {1, 1, 1}).with(options_for(F32))), expected));
        EXPECT_LT(
            worst_relative_error(features(ThreadRanks(model, Split::Tensor, {1, 1}).with(options_for(F32))), expected),
            kTolerance);
    }
}

TEST(Ranks, DraftsChangeNoToken) {
    for (const char* name : {"glm4_moe", "qwen3_5", "gemma4"}) {
        Model model = test::with_predictor(test::predictor_path(name));
        model.add_features(/*keeps_logits=*/true);
        const Model plain = test::trace_case(test::predictor_path(name));
        const test::Prompt prompt{{1, 5, 7, 2, 9, 4, 4, 8, 3, 6, 2, 1, 5, 5, 3, 4, 3, 3, 9, 1}};
        EngineOptions drafting = options_for(F16);
        drafting.draft = {.looks_up = true, .shortest = 4};
        for (const Split split : {Split::Layer, Split::Tensor}) {
            const auto found = converse(model, ThreadRanks(model, split, {1, 1, 1}).with(drafting), prompt, 1);
            const auto expected =
                converse(plain, ThreadRanks(plain, split, {1, 1, 1}).with(options_for(F16)), prompt, 1);
            EXPECT_EQ(found.scores, expected.scores) << name;
            EXPECT_GT(found.drafts.accepted, 0);
            ThreadRanks ranks(model, split, {1, 1});
            Engine spread(model, ranks.with(options_for(F32)));
            Engine alone(model, options_for(F32));
            EXPECT_LT(worst_relative_error(test::guesses_of(spread, prompt.tokens).chained,
                                           test::guesses_of(alone, prompt.tokens).chained),
                      kTolerance);
        }
    }
}

TEST(Ranks, AnImageCanBeGivenUpAfterAnyPart) {
    const Model model = test::trace_case(case_path("mllama"));
    const test::Prompt prompt = test::case_prompt(model, case_path("mllama"), 30);
    for (const Split split : {Split::Layer, Split::Tensor}) {
        ThreadRanks ranks(model, split, {1, 1, 1});
        const Table expected = logits_of(model, ranks.with(options_for(F32)), prompt);
        Engine engine(model, ranks.with(options_for(F32)));
        const std::vector<SharedPatches> other{test::case_image(model, case_path("mllama"), 2)};
        for (const int parts : {20, Batch::kImageParts - 1}) {
            Sequence sequence = engine.new_sequence();
            Engine::Input input{&sequence, {&model.senses.vision->token, 1}, Engine::Logits::None, other};
            for (int part = 0; part < parts; ++part) engine.step({&input, 1}, {});
            engine.forget_inputs();
            EXPECT_TRUE(engine.drop_unused_images());
        }
        Sequence sequence = engine.new_sequence();
        EXPECT_TRUE(same_bits(logits_up_to(engine, sequence, prompt, prompt.size()), expected));
    }
}

TEST(Ranks, EmbeddingsTravelWithTheirRows) {
    const Model model = test::trace_case(case_path("llama"));
    std::minstd_rand random;
    const std::vector<Token> tokens(40, 1);
    const std::vector<float> embeddings = test::random_values(tokens.size() * model.embedding_width, random);
    const auto logits = [&](const EngineOptions& options) {
        Engine engine(model, options);
        std::array sequences{engine.new_sequence(), engine.new_sequence()};
        Table table;
        engine.run({{sequences.data(), std::span(tokens).first(5), Engine::Logits::All},
                    {&sequences[1], tokens, Engine::Logits::All, {}, embeddings}},
                   [&](size_t, int, auto row) { table.emplace_back(row.begin(), row.end()); });
        return table;
    };
    EXPECT_TRUE(
        same_bits(logits(ThreadRanks(model, Split::Layer, {1, 1}).with(options_for(F16))), logits(options_for(F16))));
}

TEST(Ranks, MemoryDecidesTheLayersAndTheContext) {
    const Model model = test::mixture_model();
    const auto plan_with = [&](std::array<size_t, 2> memory) {
        const auto open = [=](int rank) { return mpi::RankSetup::Opened{.memory = memory[rank]}; };
        return EnginePlan(model, ThreadRanks(model, Split::Layer, {1, 1}, open, false).with(options_for(F16, 8)));
    };
    const EnginePlan ample = plan_with({3'000'000'000, 1'000'000'000});
    EXPECT_EQ(ample.spread()->ranks[0].contents, "layers 2-7 and the head");
    EXPECT_EQ(ample.context(), model.context);
    const EnginePlan tight = plan_with({30'000'000, 30'000'000});
    EXPECT_TRUE(tight.memory_limits_context());
    EXPECT_LE(tight.fixed_bytes(), 30'000'000);
    EXPECT_ERROR(plan_with({5'000'000, 5'000'000}), "has room for 5 MB, and its share needs");
}

TEST(Ranks, ThoseOfOneHostDivideItsMemoryByTheirShares) {
    const Model model = test::trace_case(case_path("llama"));
    ThreadRanks ranks(model, Split::Tensor, {9, 1});
    EXPECT_NEAR(1.0 * ranks.cluster().ranks()[0].room / ranks.cluster().ranks()[1].room, 6.3, 1);
}

TEST(Ranks, ARankThatDiffersOrFailsIsNamed) {
    const Model model = test::trace_case(case_path("llama"));
    const auto start = [&](const std::function<void(mpi::RankSetup::Opened&)>& change) {
        ThreadRanks(model, Split::Tensor, {1, 1, 1}, [=](int rank) {
            mpi::RankSetup::Opened opened;
            if (rank == 2) change(opened);
            return opened;
        });
    };
    EXPECT_ERROR(start([](auto& opened) { opened.content.low = 1; }), mpi::own_name(2) + " has another model");
    EXPECT_ERROR(start([](auto&) { fail("no such file"); }), mpi::own_name(2) + ": no such file");
    if (chosen_instruction_set("") != "portable")
        EXPECT_ERROR(start([](auto& opened) { opened.device.cpu.instruction_set = "portable"; }),
                     "computes with portable");
    const Model other = test::trace_case(case_path("mistral"));
    EXPECT_ERROR(EnginePlan(other, ThreadRanks(model, Split::Layer, {1, 1}).with({})), "runs otherwise than rank 0's");
}

TEST(AllReduce, AddsInTheOrderOfTheRanksAtAnySize) {
    constexpr int kRanks = 5;
    const std::vector holders{0, 2, 3, 4};
    for (const size_t size : {1, 10'007}) {
        std::minstd_rand random;
        Table terms;
        for (int rank = 0; rank < kRanks; ++rank) terms.push_back(test::random_values(size, random));
        std::vector<float> expected(size);
        for (size_t i = 0; i < size; ++i) expected[i] = terms[0][i] + terms[2][i] + terms[3][i] + terms[4][i];
        test::Mail mail;
        std::array<std::jthread, kRanks> threads;
        for (int rank = 0; rank < kRanks; ++rank) {
            threads[rank] = std::jthread([&, rank] {
                test::ThreadNetwork network(mail, rank, kRanks);
                std::vector<float> sum(size);
                mpi::AllReduce(network).run(0, holders, terms[rank], sum);
                EXPECT_EQ(sum, expected);
                EXPECT_LT(network.sent().bytes, 100 + 2 * sizeof(float) * size);
            });
        }
    }
}

TEST(Messages, HoldAsManyBytesAsAnIntCounts) {
    EXPECT_EQ(mpi::message_count(2'147'483'647), 2'147'483'647);
    EXPECT_THROW(mpi::message_count(2'147'483'648), std::runtime_error);
}

}  // namespace
}  // namespace quern
