#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "scheduler/job.h"
#include "scheduler/model_pool.h"
#include "scheduler/piece_folder.h"
#include "scheduler/status.h"

namespace quern {

struct SchedulerOptions {
    size_t memory = 0;  ///< For the weights, activations and state of all models.
    int parallel = 32;  ///< The most jobs that run at once.
    int queue = 256;    ///< How many more may wait.
    /// While any job is generating, a step takes only this many tokens of prompts, so that its stream keeps flowing.
    int chunk_beside_streams = 64;
    std::optional<std::chrono::duration<double>> idle_time{};  ///< After which a model is unloaded.
    std::filesystem::path cache_folder{};                      ///< Empty for none.
    uint64_t cache_folder_bytes = 10'000'000'000;
    /// Each turn reads saved state for this long, or for as long as the last turn computed if that is more.
    ModelPool::Clock::duration restore_slice = std::chrono::milliseconds(50);
    PieceFolder::Warn warn = [](const std::string&) {};
};

/// Runs jobs on several models in continuous batches, oldest first. Use it from one thread at a time.
///
/// When memory is short it evicts, and then pauses the youngest job. A paused job's sequence goes to the cache like a
/// finished one's, and it resumes as a new job starts: from the longest prefix that is still there.
class Scheduler {
public:
    /// `publish` sees each status before any job reports what led to it.
    using Publish = std::function<void(const SchedulerStatus&)>;

    Scheduler(
        const LoadableModels& models, SchedulerOptions options, Publish publish = [](const SchedulerStatus&) {});

    /// Loads a model ahead of any job, and waits for it.
    void load(int model);
    void add(std::unique_ptr<Job> job) { jobs_.push_back(std::move(job)); }
    /// Starts what can start, and runs one step on each model that has jobs.
    void turn();
    /// Ends every job as Unavailable.
    void cancel_all(const std::string& reason);

    bool is_idle() const { return jobs_.empty() && !pool_.loading(); }
    const SchedulerStatus& status() const { return status_; }

private:
    enum class Admission { Started, Skipped, Blocked };

    void take_loaded_model();
    void admit();
    Admission admit(Job& job);
    bool fits_beside_running_jobs(const Job& job) const;
    /// Reads saved state for the jobs that have started and are not ready.
    void restore();
    void restore(Job& job, ModelPool::Clock::time_point deadline);

    std::vector<Job*> running_on(int model) const;
    std::vector<Engine::Input> next_inputs(int model, std::span<Job* const> jobs) const;
    void step(int model);
    /// `needed` is for the step without them. Returns how many tokens may be drafted.
    int make_room_for_drafts(int model, std::span<Generation* const> generations, const StateAmount& needed);
    void compute(int model, std::span<Job* const> jobs, std::span<Engine::Input> inputs, const StateAmount& needed);
    /// Takes some state away from running jobs.
    void shed_load();

    void save(const Job& job);
    /// Moves a running job's sequence to the cache.
    void stop(Job& job);
    void end(Job& job, Finish finish, const std::string& detail = {});
    void unload_idle_models();
    void update_status();
    /// Publishes the status, posts the jobs' reports, and forgets those that are finished.
    void report();

    SchedulerOptions options_;
    Publish publish_;
    std::optional<PieceFolder> folder_;
    ModelPool pool_;
    std::list<std::unique_ptr<Job>> jobs_;  // oldest first
    int running_ = 0;
    bool is_full_ = false;  // from a pause until a job ends; starting another meanwhile would only thrash
    ModelPool::Clock::duration last_steps_{};  // how long they took
    SchedulerStatus status_;
};

}  // namespace quern
