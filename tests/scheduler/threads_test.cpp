// `./dev sanitize` runs these under ThreadSanitizer too.
#include <semaphore>
#include <thread>

#include "scheduler/rig.h"
#include "scheduler/scheduler_thread.h"
#include "support/scratch_folder.h"

namespace quern::test {
namespace {

/// Waits as a connection does.
class Client {
public:
    Client(SchedulerThread& scheduler, const LoadableModels& models, int model, const Request& request) {
        std::vector<std::unique_ptr<Job>> jobs;
        jobs.push_back(make_job(models, model, request, ticket_));
        scheduler.submit(std::move(jobs));
    }

    /// Until it has finished, or has so many tokens.
    const Report& wait(size_t tokens = SIZE_MAX) {
        while (!ticket_.whole().finish && ticket_.whole().tokens.size() < tokens) rings_->acquire();
        return ticket_.reports;
    }
    void leave() const { ticket_.mailbox->abandon(); }

private:
    std::shared_ptr<std::counting_semaphore<>> rings_ = std::make_shared<std::counting_semaphore<>>(0);
    Ticket ticket_{std::make_shared<Mailbox>([rings = rings_] { rings->release(); })};
};

TEST(SchedulerThread, ManyClientsOfSeveralModelsInATightBudget) {
    const ScratchFolder folder;
    size_t memory = 0;
    for (const std::string& name : kKinds) memory = std::max(memory, memory_for(name, 300));
    LoadableModels models;
    std::vector<std::vector<std::pair<Request, std::vector<Score>>>> cases;
    for (const std::string& name : kKinds) {
        models.push_back(loadable(name, memory));
        auto& of_model = cases.emplace_back();
        for (int seed = 0; seed < 3; ++seed) {
            const Request request = random_request(*models.back(), 10 + 40 * seed, 70 - 25 * seed, seed);
            of_model.emplace_back(request, scores_alone(*models.back(), request));
        }
    }
    SchedulerThread scheduler(models, {.memory = memory,
                                       .idle_time = std::chrono::milliseconds(20),
                                       .cache_folder = folder.path(),
                                       .restore_slice = {}});
    {
        std::vector<std::jthread> threads;
        for (unsigned thread = 0; thread < 12; ++thread) {
            threads.emplace_back([&, random = std::mt19937(thread)]() mutable {
                for (int round = 0; round < 10; ++round) {
                    const auto model = static_cast<int>(random() % models.size());
                    const auto& [request, expected] = cases[model][random() % 3];
                    Client client(scheduler, models, model, request);
                    if (random() % 4 == 0) {
                        client.wait(random() % 5);
                        client.leave();
                        client.wait();
                    } else {
                        EXPECT_EQ(client.wait().scores, expected);
                    }
                    EXPECT_LE(scheduler.status().bytes_in_use, memory);
                }
            });
        }
    }
    const SchedulerStatus status = scheduler.status();
    EXPECT_EQ(status.running_jobs + status.waiting_jobs, 0);
    for (const SchedulerStatus::Model& model : status.models) EXPECT_EQ(model.stray_pages, 0);
}

TEST(SchedulerThread, TheQueueIsBoundedAndCancellingEndsAll) {
    EngineOptions options = loadable("rwkv7", kAmple)->options;
    options.context = 0;
    const LoadableModels models{std::make_shared<LoadableModel>(trace_case(case_path("rwkv7")), options)};
    const Request endless = random_request(*models[0], 5, 1'000'000, 0);
    SchedulerThread scheduler(models, {.memory = kAmple, .parallel = 1, .queue = 1});
    Client running(scheduler, models, 0, endless);
    Client waiting(scheduler, models, 0, endless);
    EXPECT_THROW(Client(scheduler, models, 0, endless), QueueFull);
    running.leave();
    EXPECT_EQ(running.wait().finish, Finish::Abandoned);
    Client third(scheduler, models, 0, endless);
    scheduler.cancel_all();
    EXPECT_EQ(waiting.wait().finish, Finish::Unavailable);
    EXPECT_EQ(third.wait().finish, Finish::Unavailable);
}

}  // namespace
}  // namespace quern::test
