// A scheduler over tiny models, turned by hand.
#pragma once

#include <gmock/gmock.h>

#include <random>

#include "scheduler/scheduler.h"
#include "support/tiny_models.h"

namespace quern::test {

/// One of each kind of state: plain, all windows, windows with shared and plain layers, recurrent, and images.
inline const std::vector<std::string> kKinds{"llama", "mistral", "gemma3n", "rwkv7", "mllama"};
constexpr size_t kAmple = 1 << 30;

inline std::shared_ptr<const LoadableModel> loadable(const std::string& name, size_t memory, int batch = 48,
                                                     Digest content = {}) {
    EngineOptions options = engine_options(2, batch, TensorType::F16);
    options.context = 4000;
    options.snapshots = 8;
    options.memory = memory;
    return std::make_shared<const LoadableModel>(trace_case(case_path(name)), options, content);
}

/// The same model gives the same prompt for a seed. An image model's has an image, whose content depends on the seed.
inline Request random_request(const LoadableModel& model, int length, int max_tokens, unsigned seed) {
    std::mt19937 random(seed);
    Request request{{}, max_tokens, {}, {}};
    while (std::ssize(request.prompt) < length) {
        const auto token = static_cast<Token>(random() % 30);
        if (model.plan.count_images({&token, 1}) == 0) request.prompt.push_back(token);
    }
    if (const auto& vision = model.plan.senses().vision) {
        request.prompt[2] = vision->token;
        request.images = {case_image(model.model, case_path("mllama"), seed % 3)};
        if (vision->token < model.plan.vocabulary()) request.sampling.logit_bias = {{vision->token, -HUGE_VALF}};
    }
    request.sampling.seed = seed;
    request.rivals = 3;
    return request;
}

/// What the engine gives with no scheduler, no cache and nothing else in its batch.
inline std::vector<Score> scores_alone(const LoadableModel& model, const Request& request) {
    Engine engine(model.model, {.threads = 1, .context = model.options.context});
    Sequence sequence = engine.new_sequence();
    Generation generation(engine, sequence, request);
    while (generation.status() == Generation::Status::Running) Generation::step(engine, {&generation, 1});
    return generation.take_scores();
}

struct Ticket {
    /// All that has been reported so far.
    const Report& whole() {
        while (const std::optional<Report> report = mailbox->take()) reports.append(*report);
        return reports;
    }

    std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
    Report reports{};
};

inline std::unique_ptr<Job> make_job(const LoadableModels& models, int model, Request request, const Ticket& ticket) {
    static const Tokenizer tokenizer = Tokenizer::from_folder("tests/data/tokenizers/llama3");
    return std::make_unique<Job>(
        model, Generation(models[model]->plan, std::move(request)),
        ReplyReader(ReplyPlan::of_plain_text({}), {tokenizer, {}}, TextStream::Start::Text, {}), ticket.mailbox);
}

class Rig {
public:
    explicit Rig(const std::string& name, SchedulerOptions options = {.memory = kAmple})
        : Rig(LoadableModels{loadable(name, options.memory)}, options) {}
    Rig(LoadableModels all, const SchedulerOptions& options)
        : models(std::move(all)), scheduler(models, options, [](const SchedulerStatus& status) {
              for (const SchedulerStatus::Model& model : status.models) EXPECT_EQ(model.stray_pages, 0);
              EXPECT_LE(status.bytes_in_use, status.budget);
          }) {
        scheduler.load(0);
    }

    Ticket add(Request request, int model = 0) {
        Ticket ticket;
        scheduler.add(make_job(models, model, std::move(request), ticket));
        return ticket;
    }
    void drain() {
        while (!scheduler.is_idle()) scheduler.turn();
    }
    Report run(Request request, int model = 0) {
        Ticket ticket = add(std::move(request), model);
        drain();
        return ticket.whole();
    }
    /// Runs it, and checks that nothing has changed its result.
    int cached_for(const Request& request) {
        const Report report = run(request);
        EXPECT_EQ(report.scores, scores_alone(model(), request));
        return report.usage.cached_tokens;
    }

    const LoadableModel& model() const { return *models[0]; }
    const SchedulerStatus::Model& counts(int model = 0) const { return scheduler.status().models[model]; }
    Request request(int length, int max_tokens, unsigned seed) const {
        return random_request(model(), length, max_tokens, seed);
    }

    LoadableModels models;
    Scheduler scheduler;
};

/// A budget with room for one sequence of this length, and its image.
inline size_t memory_for(const std::string& name, int length) {
    const auto model = loadable(name, kAmple);
    size_t bytes = model->plan.fixed_bytes() + model->plan.state_bytes(length);
    if (model->plan.senses().vision) {
        Engine engine(model->model, model->options);
        size_t largest = 0;
        for (int image = 0; image < 3; ++image)
            largest = std::max(
                largest,
                engine.added_bytes(engine.state().needed_for_image(*case_image(model->model, case_path(name), image))));
        bytes += largest;
    }
    return bytes;
}

}  // namespace quern::test
