// What goes where, on GPUs that seem to have little memory.
#include "cuda/test_gpu.h"
#include "scheduler/share_gpus.h"
#include "support/errors.h"
#include "support/tiny_models.h"
#include "support/wide_models.h"

namespace quern {
namespace {

using test::make_gpu;
using testing::ElementsAre;
using testing::HasSubstr;

class Fitting : public testing::Test {
protected:
    Fitting() {
        options.batch = 32;
        options.threads = 1;
    }

    EnginePlan plan_on(const std::vector<size_t>& rooms) {
        options.devices.gpus.clear();
        for (const size_t room : rooms)
            options.devices.gpus.push_back(
                make_gpu({.index = static_cast<int>(options.devices.gpus.size()), .room = room}));
        return {model, options};
    }
    /// The CPU's come first.
    std::vector<std::string> contents_on(const std::vector<size_t>& rooms) {
        return plan_on(rooms).fit().value().contents;
    }
    size_t bytes_when_whole() { return plan_on({kAmple}).fit()->footprints[1].total(); }

    static constexpr size_t kAmple = size_t{1} << 30;
    static constexpr size_t kMega = 1'000'000;
    const Model model = test::mixture_model();
    EngineOptions options;
};

TEST_F(Fitting, TakesDenseWeightsThenExpertsThenContext) {
    // A layer's cache takes 1,024 bytes a token, so with 4,096 tokens a layer takes 4.8 MB.
    EXPECT_FALSE(plan_on({3 * kMega}).fit().has_value());
    EXPECT_EQ(plan_on({3 * kMega}).context(), 20000);
    EXPECT_THAT(contents_on({16 * kMega})[1], testing::StartsWith("layers 5-7"));
    EXPECT_THAT(contents_on({45 * kMega}),
                ElementsAre(HasSubstr("experts of layers 0-4"), HasSubstr("layers 0-7; experts of layers 5-7")));
    EXPECT_THAT(contents_on({45 * kMega})[1], HasSubstr("head"));

    const EnginePlan cut = plan_on({100 * kMega});
    EXPECT_THAT(cut.fit()->contents[1], HasSubstr("layers 0-7; experts of layers 0-7"));
    EXPECT_NEAR(cut.context(), 4096 + (100 - 52.5) * kMega / 8192, 200);
    EXPECT_TRUE(cut.memory_limits_context());
    EXPECT_ERROR(cut.check_input(0, std::vector<Token>(19000), 0), "raise -c");

    EXPECT_THAT(contents_on({kAmple}),
                ElementsAre("no weights", "layers 0-7; experts of layers 0-7; embeddings; head"));
    EXPECT_EQ(plan_on({kAmple}).context(), 20000);
}

TEST_F(Fitting, KeepsAContextThatWasAskedFor) {
    options.context = 20000;
    const EnginePlan plan = plan_on({100 * kMega});
    EXPECT_EQ(plan.context(), 20000);
    EXPECT_THAT(plan.fit()->contents[1], testing::StartsWith("layers 4-7"));
}

TEST_F(Fitting, TakesWhatItPlannedAndNoMore) {
    for (size_t room = 6 * kMega; room < 80 * kMega; room += 13 * kMega) {
        const auto gpu = make_gpu({.room = room});
        options.devices.gpus = {gpu};
        const Engine engine(model, options);
        EXPECT_LE(gpu->tally.held_bytes, room);
        EXPECT_NEAR(gpu->tally.held_bytes, engine.fit()->footprints[1].total(), 20'000) << "which is alignment";
    }
}

TEST_F(Fitting, FollowsTheFlags) {
    options.devices.layers = 3;
    EXPECT_EQ(contents_on({kAmple})[1], "layers 5-7; experts of layers 5-7");
    options.devices.layers = 8;
    options.devices.cpu_expert_layers = 6;
    EXPECT_EQ(contents_on({kAmple})[0], "experts of layers 0-5; head");
    options.devices.layers = 0;
    EXPECT_FALSE(plan_on({kAmple}).fit().has_value());
}

TEST_F(Fitting, PatternsMatchTheNamesOfBothFormats) {
    const Model tiny = test::trace_case(test::case_path("qwen3_moe"));
    options.devices.gpus = {make_gpu()};
    const auto on_cpu = [&](std::vector<DeviceOptions::Override> overrides) {
        options.devices.overrides = std::move(overrides);
        return EnginePlan(tiny, options).fit()->contents[0];
    };
    EXPECT_EQ(on_cpu({{R"(blk\.1\.ffn_.*_exps)", 0}}), "experts of layer 1");
    EXPECT_EQ(on_cpu({{R"(layers\.1\.mlp\.experts)", 0}}), "experts of layer 1");
    EXPECT_EQ(on_cpu({{R"(blk\.0\.)", 1}, {"attn_v", 0}}), "part of layer 1");
    EXPECT_ERROR(on_cpu({{"ssm", 0}}), "matches no matrix");
    EXPECT_ERROR(on_cpu({{"(", 0}}), "not a regular expression");
}

TEST_F(Fitting, SpreadsLayersOverGpusOnlyIfItMustOrIsAsked) {
    EXPECT_THAT(contents_on({kAmple / 2, kAmple}), ElementsAre("no weights", "no weights", HasSubstr("layers 0-7")));
    const size_t whole = bytes_when_whole();
    EXPECT_THAT(contents_on({whole * 3 / 10, whole * 9 / 10}),
                ElementsAre("no weights", "layers 0-1; experts of layers 0-1",
                            "layers 2-7; experts of layers 2-7; embeddings; head"));
    options.devices.shares = {5, 3, 0};
    EXPECT_THAT(contents_on({kAmple, kAmple, kAmple}),
                ElementsAre("no weights", HasSubstr("layers 0-4"), HasSubstr("head"), "no weights"));
    options.devices.main_device = 3;
    EXPECT_EQ(contents_on({kAmple, kAmple, kAmple})[3], "embeddings; head");
}

TEST_F(Fitting, AFullOrSmallGpuNeverMakesAPlanWorse) {
    EXPECT_FALSE(plan_on({0}).fit().has_value());
    for (const size_t first : {20 * kMega, 45 * kMega, 60 * kMega}) {
        const EnginePlan alone = plan_on({first});
        for (const size_t second : {size_t{0}, kMega, 7 * kMega}) {
            for (const EnginePlan& both : {plan_on({first, second}), plan_on({second, first})}) {
                EXPECT_LE(both.fit()->footprints[0].weights, alone.fit()->footprints[0].weights)
                    << first << ' ' << second;
                if (alone.context() > 4096 + 1000) EXPECT_GE(both.context(), alone.context());
            }
        }
    }
    options.devices.is_required = true;
    EXPECT_ERROR(plan_on({kMega}), "holds no layer");
}

TEST_F(Fitting, DealsLayersByWhatTheyTake) {
    // Four layers take 0.8 MB each, and four 2.4 MB.
    options.context = 128;
    options.devices.layers = 99;
    options.devices.cpu_expert_layers = 4;
    EXPECT_THAT(contents_on({9 * kMega, 9 * kMega})[1], testing::ContainsRegex("^layers 0-[45]; experts of layer"));
}

TEST_F(Fitting, CutsTheContextToTheHostsBudget) {
    options.context = 20000;
    options.devices.layers = 2;
    options.memory = 30 * kMega;
    const EnginePlan plan = plan_on({kAmple});
    EXPECT_LE(plan.fixed_bytes(), options.memory);
    EXPECT_NEAR(plan.context(), (30.0 - 14) * kMega / (6 * 1024), 200);
}

TEST_F(Fitting, TheCpusExpertsStayOnDiskIfTheyOverflowTheHostsBudget) {
    options.context = 128;
    options.devices.cpu_expert_layers = 8;
    const test::Prompt prompt{{1, 5, 2}};
    plan_on({kAmple});
    const test::Table expected = logits_of(model, options, prompt);
    options.memory = 6 * kMega;
    const EnginePlan plan = plan_on({kAmple});
    EXPECT_GT(plan.expert_cache_bytes(), 0);
    EXPECT_LE(plan.fixed_bytes(), options.memory);
    EXPECT_EQ(plan.context(), 128);
    EXPECT_TRUE(test::same_bits(logits_of(model, options, prompt), expected));
}

TEST_F(Fitting, ServedModelsShareWhatIsLeftOrElseTakeTurns) {
    const std::vector models{model, test::trace_case(test::case_path("qwen3")), model};
    options.memory = kAmple;
    options.devices.shared_contexts = 32;
    const auto plans_on = [&](const std::vector<size_t>& rooms) {
        plan_on(rooms);
        std::vector<EnginePlan> plans;
        for (const EngineOptions& own : share_gpus(models, options)) plans.emplace_back(models[plans.size()], own);
        return plans;
    };
    for (const std::vector<size_t>& rooms : {std::vector{150 * kMega}, {75 * kMega, 75 * kMega}}) {
        const std::vector<EnginePlan> plans = plans_on(rooms);
        for (size_t device = 1; device <= rooms.size(); ++device) {
            size_t total = 0;
            for (const EnginePlan& plan : plans) total += plan.fit()->footprints[device].total();
            EXPECT_LE(total, rooms[device - 1]);
        }
        for (const size_t large : {0, 2}) {
            EXPECT_THAT(plans[large].fit()->contents[0], testing::AnyOf("no weights", "embeddings"));
            EXPECT_GT(plans[large].context(), 5000);
        }
    }
    EXPECT_EQ(plans_on({90 * kMega})[2].context(), plan_on({90 * kMega}).context());

    options.context = 256;
    EXPECT_EQ(plan_on({kAmple}).capacity().state.groups[0].pages, 32 * (256 / 64 + 1));
}

TEST_F(Fitting, RunsOutOfMemoryAtLoad) {
    options.devices.layers = 99;
    EXPECT_ERROR(plan_on({30 * kMega}), "CUDA0 has room for 30 MB, and the model needs 5");

    options.devices.layers.reset();
    const auto gpu = make_gpu();
    options.devices.gpus = {gpu};
    const EnginePlan plan(model, options);
    gpu->tally.held_bytes = gpu->room + Placement::kSpareBytes - 10 * kMega;  // another program has started
    EXPECT_ERROR(Engine(model, options, plan), "CUDA0 has room for");
    EXPECT_ERROR(test::first_gpu().open_queue()->allocate(size_t{1} << 46), "has no room for another");
}

}  // namespace
}  // namespace quern
