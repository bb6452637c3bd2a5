// The scheduler, with its models on a GPU.
#include "cuda/test_gpu.h"
#include "scheduler/rig.h"
#include "support/scratch_folder.h"

namespace quern {
namespace {

using test::make_gpu;

/// With no more state than one full sequence needs.
std::shared_ptr<const LoadableModel> served(const std::string& name, DeviceOptions devices, int context = 200) {
    EngineOptions options = test::engine_options(1, 48, TensorType::F32);
    options.sequences = 1;
    options.context = context;
    options.memory = test::kAmple;
    options.devices = std::move(devices);
    options.devices.takes_extra = false;
    return std::make_shared<const LoadableModel>(test::trace_case(test::case_path(name)), options);
}

void expect_as_alone(const LoadableModel& model, const Request& request, const Report& report) {
    Engine engine(model.model, {.threads = 1, .context = model.options.context, .kv_type = TensorType::F32});
    Sequence sequence = engine.new_sequence();
    Generation generation(engine, sequence, request);
    while (generation.status() == Generation::Status::Running) Generation::step(engine, {&generation, 1});
    const std::vector<Score> expected = generation.take_scores();
    ASSERT_EQ(report.scores.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_EQ(report.scores[i].token, expected[i].token);
        EXPECT_NEAR(report.scores[i].logprob, expected[i].logprob, 1e-3);
    }
}

class ServedOnGpu : public testing::TestWithParam<std::string> {};

TEST_P(ServedOnGpu, RequestsTakeTurnsInAFullPool) {
    test::Rig rig({served(GetParam(), {.gpus = {make_gpu()}})}, {.memory = test::kAmple});
    std::vector<std::pair<Request, test::Ticket>> running;
    for (unsigned seed = 0; seed < 5; ++seed) {
        const Request request = rig.request(58, 9, seed);  // which goes on into a second page
        running.emplace_back(request, rig.add(request));
    }
    rig.drain();
    for (auto& [request, ticket] : running) expect_as_alone(rig.model(), request, ticket.whole());
}

TEST_P(ServedOnGpu, SplitStateComesBackFromDisk) {
    const test::ScratchFolder folder;
    const SchedulerOptions options{.memory = test::kAmple, .cache_folder = folder.path()};
    const auto split = served(GetParam(), {.gpus = {make_gpu()}, .layers = 1});
    Request request = test::random_request(*split, 70, 1, 1);
    test::Rig({split}, options).run(request);
    request.prompt.push_back(1);
    const Report restored = test::Rig({split}, options).run(request);
    EXPECT_GE(restored.usage.cached_tokens, 64);
    expect_as_alone(*split, request, restored);
    // Another placement lays its pages out differently.
    EXPECT_EQ(test::Rig({served(GetParam(), {.gpus = {make_gpu()}})}, options).run(request).usage.cached_tokens, 0);
}

INSTANTIATE_TEST_SUITE_P(Kinds, ServedOnGpu, testing::ValuesIn(test::kKinds),
                         [](const auto& info) { return info.param; });

TEST(ServedOnOneGpu, ModelsThatDoNotFitTogetherTakeTurns) {
    const auto gpu = make_gpu();
    const auto bytes_of = [&](const std::string& name) {
        return served(name, {.gpus = {gpu}})->plan.fit()->footprints[1].total();
    };
    gpu->room = std::max(bytes_of("llama"), bytes_of("qwen2")) + 1000;
    test::Rig rig({served("llama", {.gpus = {gpu}}), served("qwen2", {.gpus = {gpu}})}, {.memory = test::kAmple});
    std::vector<test::Ticket> tickets;
    for (const int model : {0, 1, 0})
        tickets.push_back(rig.add(test::random_request(*rig.models[model], 9, 3, 1), model));
    while (!rig.scheduler.is_idle()) {
        rig.scheduler.turn();
        EXPECT_FALSE(rig.counts(0).is_loaded && rig.counts(1).is_loaded);
    }
    for (test::Ticket& ticket : tickets) EXPECT_EQ(ticket.whole().usage.output_tokens, 3);
}

}  // namespace
}  // namespace quern
