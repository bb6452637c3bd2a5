#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "graph/passes.h"
#include "support/drafting.h"
#include "support/errors.h"
#include "support/scratch_folder.h"
#include "support/wide_models.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using test::case_path;
using test::same_bits;
using test::Table;

/// A tiny model's experts are smaller than the cache's buffers, so no budget would leave them on disk.
Engine::MakeBackend with_cache(double share) {
    return [share](const Graph& traced, const Capacity& capacity) {
        const ExpertBytes experts = measure_experts(traced);
        CpuOptions options{2, ""};
        options.expert_cache_bytes =
            experts.least_cache + static_cast<size_t>(share * static_cast<double>(experts.resident));
        return make_cpu_backend(fuse(guess_experts(prune_rows(traced))), capacity, options);
    };
}

Table logits_in_mixed_steps(Engine& engine, const test::Prompt& prompt) {
    Sequence sequence = engine.new_sequence();
    Table table = logits_up_to(engine, sequence, prompt, prompt.size() - 12, Engine::Logits::Last);
    while (sequence.length() < prompt.size())
        table.push_back(logits_up_to(engine, sequence, prompt, sequence.length() + 1)[0]);
    return table;
}

const EngineOptions kOptions = test::engine_options(2, 16, TensorType::F16);

TEST(ExpertsOnDisk, EveryFamilyGivesTheSameBitsAtAnySizeOfCache) {
    int families = 0;
    for (const std::string& name : test::cases_with("expected.gguf")) {
        for (const fs::path& checkpoint : test::checkpoints_of(case_path(name))) {
            if (checkpoint == case_path(name) && !fs::exists(checkpoint / "model.safetensors")) continue;
            const Model model = test::trace_case(checkpoint);
            if (measure_experts(model.graph).resident == 0) break;
            SCOPED_TRACE(checkpoint);
            const test::Prompt prompt = test::case_prompt(model, case_path(name), 40);
            Engine resident(model, kOptions);
            const Table expected = logits_in_mixed_steps(resident, prompt);
            for (const double share : {0.0, 0.7}) {
                Engine engine(model, kOptions, with_cache(share));
                EXPECT_TRUE(same_bits(logits_in_mixed_steps(engine, prompt), expected));
                EXPECT_GT(engine.expert_counts().reads, 0);
            }
            ++families;
        }
    }
    EXPECT_GT(families, 30);
}

int count_experts(const Graph& graph) {
    int count = 0;
    for (const Node& node : graph.nodes) {
        if (const auto* mixture = std::get_if<op::Experts>(&node.op))
            count += static_cast<int>(mixture->experts.size());
    }
    return count;
}

TEST(ExpertsOnDisk, AChunkReadsEachAtMostOnceAndALargeCacheOnlyEverOnce) {
    for (const Model& model : {test::trace_case(case_path("smallthinker")), test::mixture_model()}) {
        const test::Prompt prompt = test::case_prompt(model, case_path("smallthinker"), 48);
        Engine least(model, kOptions, with_cache(0));
        Sequence sequence = least.new_sequence();
        while (sequence.length() < prompt.size()) {
            const int64_t before = least.expert_counts().reads;
            logits_up_to(least, sequence, prompt, sequence.length() + kOptions.batch);
            EXPECT_LE(least.expert_counts().reads - before, count_experts(model.graph));
        }
        EXPECT_GT(least.expert_counts().reads, count_experts(model.graph));
        EXPECT_GT(least.expert_counts().right_guesses, 0);

        Engine large(model, kOptions, with_cache(20));
        logits_in_mixed_steps(large, prompt);
        EXPECT_LE(large.expert_counts().reads, count_experts(model.graph));
    }
}

TEST(ExpertsOnDisk, AFailedReadIsAnErrorAndTheEngineRecovers) {
    const test::ScratchFolder scratch;
    const fs::path original = case_path("qwen3_moe") / "model.gguf";
    const fs::path file = scratch.path() / "model.gguf";
    fs::copy_file(original, file);
    const Model model = test::trace_case(file);
    const test::Prompt prompt = test::case_prompt(model, case_path("qwen3_moe"), 20);
    const Table expected = logits_of(model, kOptions, prompt);

    Engine engine(model, kOptions, with_cache(0));
    Sequence sequence = engine.new_sequence();
    logits_up_to(engine, sequence, prompt, 3);
    fs::resize_file(file, 0);
    EXPECT_ERROR(logits_up_to(engine, sequence, prompt, 20), "cannot read the model's file");
    EXPECT_EQ(sequence.length(), 0);
    std::ofstream(file) << std::ifstream(original).rdbuf();
    EXPECT_TRUE(same_bits(logits_up_to(engine, sequence, prompt, 20), expected));
}

TEST(Budget, ACutContextKeepsTheLongRopeFactors) {
    const Model model = test::trace_case(case_path("phi3_long"));
    const test::Prompt prompt = test::case_prompt(model, case_path("phi3_long"), 10);
    Model longer = model;
    for (Node& node : longer.graph.nodes) {
        if (auto* angles = std::get_if<op::Angles>(&node.op)) angles->short_context = 500;
    }
    EngineOptions options = kOptions;
    options.context = 1000;
    const Table expected = logits_of(longer, options, prompt);
    const EnginePlan whole(longer, options);
    options.memory = whole.fixed_bytes() + whole.state_bytes(100);
    EXPECT_LT(EnginePlan(longer, options).context(), 500);
    EXPECT_TRUE(same_bits(logits_of(longer, options, prompt), expected));
    options.context = 100;
    EXPECT_FALSE(same_bits(logits_of(longer, options, prompt), expected));
}

class Budgeted : public testing::Test {
protected:
    EngineOptions within(size_t memory) const {
        EngineOptions options = kOptions;
        options.memory = memory;
        return options;
    }

    const Model model = test::mixture_model();
    const ExpertBytes experts = measure_experts(model.graph);
    const EnginePlan whole{model, kOptions};
    const size_t least = whole.fixed_bytes() - experts.resident + experts.least_cache + whole.state_bytes(1);
};

TEST_F(Budgeted, ExpertsGoToDiskOnlyWhenTheyMustAndChangeNothing) {
    EXPECT_EQ(whole.expert_cache_bytes(), 0);
    EXPECT_EQ(EnginePlan(model, within(whole.fixed_bytes() + whole.state_bytes(4096))).expert_cache_bytes(), 0);
    const test::Prompt prompt{{1, 5, 7, 2, 9, 4, 4, 8}};
    const Table expected = logits_of(model, kOptions, prompt);
    for (const size_t memory : {least, whole.fixed_bytes()}) {
        const EnginePlan plan(model, within(memory));
        EXPECT_GT(plan.expert_cache_bytes(), 0);
        EXPECT_LE(plan.fixed_bytes() + plan.state_bytes(plan.context()), memory);
        EXPECT_TRUE(same_bits(logits_of(model, within(memory), prompt), expected));
    }
    EngineOptions drafting = within(whole.fixed_bytes());
    drafting.draft = {.looks_up = true, .shortest = 2};
    drafting.context = 64;
    EXPECT_EQ(converse(model, drafting, prompt, 1, 20).scores, converse(model, kOptions, prompt, 1, 20).scores);
}

TEST_F(Budgeted, TheCacheHasTheStatesMemoryUntilThatNeedsIt) {
    class Spy : public Backend {
    public:
        explicit Spy(size_t& bytes) : bytes_(bytes) {}
        ConstView run(const Batch& /*batch*/) override { return {}; }
        ConstView exported(int /*index*/) override { return {}; }
        void resize_expert_cache(size_t bytes) override { bytes_ = bytes; }

    private:
        size_t& bytes_;
    };
    size_t cache = 0;
    Engine engine(model, within(whole.fixed_bytes()), [&](auto&&, auto&&) { return std::make_unique<Spy>(cache); });
    Sequence sequence = engine.new_sequence();
    for (const int length : {1, engine.context()}) {
        test::logits_up_to(engine, sequence, {std::vector<Token>(length)}, length, Engine::Logits::None);
        const size_t others = engine.fixed_bytes() - engine.expert_cache_bytes();
        EXPECT_EQ(others + cache + engine.state().bytes_in_use(), engine.budget());
    }
    ASSERT_EQ(sequence.truncate(0), 0);
    engine.take_back_lent_memory(engine.state_for(64));
    EXPECT_EQ(cache + engine.state_bytes(64), engine.expert_cache_bytes() + engine.lent_bytes());
}

TEST_F(Budgeted, ACacheThatShrinksReadsMoreAndChangesNothing) {
    Backend* backend = nullptr;
    Engine engine(model, kOptions, [&](const Graph& traced, const Capacity& capacity) {
        std::unique_ptr<Backend> made = with_cache(2)(traced, capacity);
        backend = made.get();
        return made;
    });
    const test::Prompt prompt{std::vector<Token>(14, 3)};
    const Table expected = logits_in_mixed_steps(engine, prompt);
    const int64_t reads = engine.expert_counts().reads;
    backend->resize_expert_cache(experts.least_cache);
    EXPECT_TRUE(same_bits(logits_in_mixed_steps(engine, prompt), expected));
    EXPECT_GT(engine.expert_counts().reads, 4 * reads);
}

TEST_F(Budgeted, MoreMemoryNeverGivesLessOfTheContextThatWasAskedFor) {
    int context = 0;
    for (size_t memory = least; memory < whole.fixed_bytes() + 2 * whole.state_bytes(9000); memory += 1'000'000) {
        EngineOptions options = within(memory);
        options.context = 9000;
        EXPECT_LE(std::exchange(context, EnginePlan(model, options).context()), context);
    }
    EXPECT_EQ(context, 9000);
}

TEST_F(Budgeted, WhatCannotFitIsRefusedWithTheFigures) {
    EXPECT_ERROR(
        EnginePlan(model, within(least - 1)),
        fmt::format("{} bytes of memory, even with its experts on disk, and the budget is {} bytes", least, least - 1));
    EngineOptions options = within(least);
    options.quantizes_at_load = true;
    EXPECT_ERROR(EnginePlan(model, options), "'quern quantize' first");
}

}  // namespace
}  // namespace quern
