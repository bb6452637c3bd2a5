// Each family's tiny model on a GPU, whole and in part, against the CPU.
#include "backend/cuda/split_backend.h"
#include "backend/reference/reference_backend.h"
#include "cuda/test_gpu.h"
#include "graph/passes.h"
#include "support/drafting.h"
#include "support/tiny_encoders.h"
#include "support/wide_models.h"

namespace quern {
namespace {

using enum TensorType;
using test::logits_of;
using test::logits_up_to;
using test::make_gpu;
using test::Prompt;
using test::same_bits;
using test::Table;
using test::worst_relative_error;

/// As for the CPU against a family's reference.
constexpr double kTolerance = 1e-4;

EngineOptions options_on(cuda::Gpus gpus, TensorType kv_type, int batch = 128) {
    EngineOptions options = test::engine_options(1, batch, kv_type);
    options.images = 8;
    options.devices.gpus = std::move(gpus);
    return options;
}

/// The median row's, since rounding may turn a router's near tie either way. No row may be wholly wrong.
double usual_error(const Table& found, const Table& exact) {
    EXPECT_LT(worst_relative_error(found, exact), 1);
    std::vector<double> errors;
    for (size_t row = 0; row < exact.size(); ++row) errors.push_back(worst_relative_error({found[row]}, {exact[row]}));
    std::ranges::sort(errors);
    return errors[errors.size() / 2];
}

/// A prompt; then a fork and its parent go different ways, token by token; then one goes back, and on again.
Table logits_of_a_conversation(Engine& engine, const Prompt& prompt) {
    const Prompt other = test::reworded(engine, prompt);
    const int start = prompt.size() - 4;
    Sequence sequence = engine.new_sequence();
    Table table = logits_up_to(engine, sequence, prompt, start - 2);
    const auto keep = [&](size_t, int, std::span<const float> row) { table.emplace_back(row.begin(), row.end()); };
    engine.run({prompt.next(engine, sequence, 2, Engine::Logits::Last)}, keep);
    sequence.snapshot();
    Sequence fork = sequence.fork();
    while (sequence.length() < prompt.size())
        engine.run(
            {prompt.next(engine, sequence, 1, Engine::Logits::Last), other.next(engine, fork, 1, Engine::Logits::Last)},
            keep);
    EXPECT_EQ(fork.truncate(start), start);
    engine.run({prompt.next(engine, fork, 1, Engine::Logits::None)}, keep);
    engine.run({prompt.next(engine, fork, 1, Engine::Logits::Last)}, keep);
    return table;
}

class GpuFamily : public testing::TestWithParam<std::string> {
protected:
    Table converse(const EngineOptions& options, const Engine::MakeBackend& make_backend = {}) const {
        Engine engine(model, options, make_backend);
        return logits_of_a_conversation(engine, prompt);
    }

    const Model model = test::trace_case(test::case_path(GetParam()));
    const Prompt prompt = test::case_prompt(model, test::case_path(GetParam()), 72);  // past a page
};

TEST_P(GpuFamily, MatchesTheCpuWithNoOpLeftThere) {
    Engine engine(model, options_on({make_gpu()}, F32));
    ASSERT_FALSE(engine.fit()->placement.uses(Placement::kCpu));
    const Table found = logits_of_a_conversation(engine, prompt);
    EXPECT_LT(worst_relative_error(found, converse(options_on({}, F32))), kTolerance);
}

/// Nearly every value crosses from one device to another.
TEST_P(GpuFamily, MatchesTheCpuWithItsOpsScattered) {
    const cuda::Gpus gpus{make_gpu(), make_gpu({.index = 1})};
    const auto scatter = [&](const Graph& traced, const Capacity& capacity) {
        const Graph graph = fuse(prune_rows(traced));
        std::minstd_rand random;
        Placement placement{gpus, {}};
        for (const Node& node : graph.nodes)
            placement.devices.push_back(static_cast<int>(cache_of(node.op) >= 0 ? cache_of(node.op) : random()) % 3);
        return make_split_backend(graph, placement, capacity, {});
    };
    EXPECT_LT(worst_relative_error(converse(options_on({}, F32), scatter), converse(options_on({}, F32))), kTolerance);
}

class WideGpuFamily : public GpuFamily {};

TEST_P(WideGpuFamily, MatchesTheCpuInRaggedBatchesAndRepeatsItsBits) {
    const Prompt start = test::case_prompt(model, test::case_path(GetParam()), 45);
    const auto logits_on = [&](cuda::Gpus gpus, TensorType kv_type) {
        Engine engine(model, options_on(std::move(gpus), kv_type));
        return test::logits_in_company(engine, start);
    };
    const Table exact = logits_on({}, F32);
    EXPECT_LT(worst_relative_error(logits_on({make_gpu()}, F32), exact), kTolerance);

    // With an F16 cache, tensor cores take over. A token passes some tens of roundings, which add up as a random walk.
    for (const bool is_turing : {false, true}) {
        const auto gpu = make_gpu({.is_turing = is_turing});
        const Table found = logits_on({gpu}, F16);
        EXPECT_LT(usual_error(found, exact), kTolerance + 8 * gpu->tally.roundoff);
        if (!is_turing) EXPECT_TRUE(same_bits(found, logits_on({gpu}, F16)));
    }
}

/// Both round activations, each in its own way, so each is held against the reference, which does not.
TEST_P(WideGpuFamily, IsAsAccurateAsTheCpuOnQuantizedWeights) {
    const Model wide = test::random_wide_model(test::case_path(GetParam()), {Q4_K, Q6_K, Q4_0, BF16, Q8_0});
    const Prompt start = test::case_prompt(wide, test::case_path(GetParam()), 20);
    const Table exact = logits_of(wide, options_on({}, F16), start, make_reference_backend);
    EngineOptions on_cpu = options_on({}, F16);
    on_cpu.instruction_set = "portable";  // so that the yardstick is the same on every machine
    EXPECT_LT(usual_error(logits_of(wide, options_on({make_gpu()}, F16, 17), start), exact),
              usual_error(logits_of(wide, on_cpu, start), exact));
}

TEST_P(WideGpuFamily, DecodesByReplayingOneGraph) {
    const auto gpu = make_gpu();
    Engine engine(model, options_on({gpu}, F16));
    const int allocations = gpu->tally.allocations;
    Sequence sequence = engine.new_sequence();
    const auto decode = [&] {
        logits_up_to(engine, sequence, {std::vector<Token>(prompt.size() + 3, 1)}, sequence.length() + 1);
    };
    logits_up_to(engine, sequence, prompt, std::min(prompt.size(), 62));
    decode();
    const test::Tally before = std::exchange(gpu->tally, {.held_bytes = gpu->tally.held_bytes});
    decode();
    decode();
    EXPECT_EQ(gpu->tally.replays, 2);
    EXPECT_EQ(gpu->tally.launches + gpu->tally.recordings, 0);
    EXPECT_EQ(gpu->tally.waits, 4) << "one before each step, and one after";
    EXPECT_EQ(before.allocations + gpu->tally.allocations, allocations);
}

TEST(GpuDrafts, PredictorsMatchTheCpuWholeAndInPart) {
    const std::vector<Token> tokens{1, 5, 2, 9, 4, 4, 7};
    for (const char* name : {"deepseek_v3", "qwen3_5", "gemma4"}) {
        const Model model = test::with_predictor(test::predictor_path(name));
        const auto guesses = [&](cuda::Gpus gpus, std::optional<int> layers) {
            EngineOptions options = options_on(std::move(gpus), F32);
            options.devices.layers = layers;
            Engine engine(model, options);
            auto [first, chained] = test::guesses_of(engine, tokens);
            first.insert(first.end(), chained.begin(), chained.end());
            for (std::vector<float>& row : first)
                std::ranges::replace_if(
                    row, [](float x) { return x < -1e20; }, 0);
            return first;
        };
        for (const std::optional<int> layers : {std::optional<int>(), {1}})
            EXPECT_LT(worst_relative_error(guesses({make_gpu()}, layers), guesses({}, {})), kTolerance) << name;
    }
}

TEST(GpuDrafts, RecurrentStateGoesBackToAnyTentativeToken) {
    const Prompt prompt{{1, 5, 2, 9, 4, 4, 7, 3}};
    for (const char* name : {"rwkv7", "mamba", "qwen3_5"}) {
        const Model model = test::trace_case(test::case_path(name));
        const Table exact = logits_of(model, options_on({}, F32), prompt);
        Engine engine(model, options_on({make_gpu()}, F32));
        for (const int kept : {4, 5, 6}) {
            Sequence sequence = engine.new_sequence();
            logits_up_to(engine, sequence, prompt, 3);
            Engine::Input input = prompt.next(engine, sequence, 4, Engine::Logits::None);
            input.tentative = 3;
            engine.step({&input, 1}, {});
            ASSERT_EQ(sequence.truncate(kept), kept);
            EXPECT_LT(
                worst_relative_error(logits_up_to(engine, sequence, prompt, 8), {exact.begin() + kept, exact.end()}),
                kTolerance)
                << name;
        }
    }
}

TEST(GpuDrafts, ADraftModelSharesTheGpuAndTheSameRequestsMakeTheSameBatches) {
    const Model model = test::trace_case(test::case_path("llama"));
    EngineOptions options = options_on({make_gpu()}, F32);
    options.draft.model = std::make_shared<const Model>(test::trace_case(test::case_path("qwen2")));
    options.draft.looks_up = true;
    options.draft.shortest = 1;
    const EnginePlan plan(model, options);
    ASSERT_TRUE(plan.draft_plan()->fit());
    EXPECT_GT(plan.fit()->gpu_bytes(), EnginePlan(model, options_on({make_gpu()}, F32)).fit()->gpu_bytes());
    const test::Outcome first = test::converse(model, options, {{1, 5, 2}}, 0, 16);
    const test::Outcome second = test::converse(model, options, {{1, 5, 2}}, 0, 16);
    EXPECT_GT(first.drafts.accepted, 0);
    EXPECT_EQ(first.drafts.tried, second.drafts.tried);
    EXPECT_EQ(first.scores, second.scores);
}

class GpuEncoder : public testing::TestWithParam<std::string> {};

TEST_P(GpuEncoder, MatchesTheCpuWithNoOpLeftThere) {
    const Model model = test::trace_case(test::encoder_path(GetParam()));
    const test::Text text = test::Text::of_case(test::encoder_path(GetParam()));
    const auto rows_on = [&](cuda::Gpus gpus, TensorType kv_type) {
        const bool has_gpu = !gpus.empty();
        Engine engine(model, options_on(std::move(gpus), kv_type));
        if (has_gpu) EXPECT_FALSE(engine.fit()->placement.uses(Placement::kCpu));
        Table rows;
        for (const Table& table : test::encode_together(engine, {text.first(5), text.first(72), text.first(1)}))
            rows.insert(rows.end(), table.begin(), table.end());
        return rows;
    };
    const Table exact = rows_on({}, F32);
    EXPECT_LT(worst_relative_error(rows_on({make_gpu()}, F32), exact), kTolerance);
    const auto gpu = make_gpu();
    const Table found = rows_on({gpu}, F16);
    EXPECT_LT(usual_error(found, exact), kTolerance + 8 * gpu->tally.roundoff);
}

TEST(GpuInputs, EmbeddingsTakeThePlaceOfSomeSequencesTokens) {
    const Model model = test::trace_case(test::case_path("gemma3n"));
    std::minstd_rand random;
    const std::vector<Token> tokens{3, 1, 4, 1, 5};
    const std::vector<float> embeddings = test::random_values(tokens.size() * model.embedding_width, random);
    const auto logits_on = [&](cuda::Gpus gpus) {
        Engine engine(model, options_on(std::move(gpus), F32));
        std::array sequences{engine.new_sequence(), engine.new_sequence()};
        Table table;
        engine.run({{&sequences[0], tokens, Engine::Logits::All},
                    {&sequences[1], tokens, Engine::Logits::All, {}, embeddings}},
                   [&](size_t, int, std::span<const float> row) { table.emplace_back(row.begin(), row.end()); });
        return table;
    };
    EXPECT_LT(worst_relative_error(logits_on({make_gpu()}), logits_on({})), kTolerance);
}

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Tiny, GpuFamily, testing::ValuesIn(test::cases_with("config.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, GpuEncoder, testing::ValuesIn(test::encoders_with("config.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, WideGpuFamily, testing::ValuesIn(test::cases_with("wide.json")), case_name);

}  // namespace
}  // namespace quern
