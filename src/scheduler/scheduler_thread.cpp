#include "scheduler/scheduler_thread.h"

#include <algorithm>

namespace quern {

SchedulerThread::SchedulerThread(const LoadableModels& models, const SchedulerOptions& options)
    : capacity_(options.parallel + options.queue), scheduler_(models, options, [this](const SchedulerStatus& status) {
          const std::lock_guard lock(mutex_);
          status_ = status;
      }) {
    scheduler_.load(0);
    status_ = scheduler_.status();
    thread_ = std::thread([this] { run(); });
}

SchedulerThread::~SchedulerThread() {
    {
        const std::lock_guard lock(mutex_);
        is_cancelled_ = is_ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
}

int SchedulerThread::count_unfinished() const {
    int64_t unfinished = submitted_;
    for (const SchedulerStatus::Model& model : status_.models) unfinished -= model.finished_jobs;
    return static_cast<int>(unfinished);
}

void SchedulerThread::submit(std::vector<std::unique_ptr<Job>> jobs) {
    {
        const std::lock_guard lock(mutex_);
        if (count_unfinished() + std::ssize(jobs) > capacity_) {
            throw QueueFull(fmt::format("the server is busy with {} requests, and has room for {}; try again later",
                                        count_unfinished(), capacity_));
        }
        submitted_ += std::ssize(jobs);
        for (const auto& job : jobs) job->request = submitted_;
        std::ranges::move(jobs, std::back_inserter(arrivals_));
    }
    changed_.notify_one();
}

void SchedulerThread::cancel_all() {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
}

SchedulerStatus SchedulerThread::status() const {
    const std::lock_guard lock(mutex_);
    SchedulerStatus status = status_;
    status.waiting_jobs = count_unfinished() - status.running_jobs;  // with those that it has not seen yet
    return status;
}

void SchedulerThread::take_jobs(std::unique_lock<std::mutex>& lock) {
    using namespace std::chrono_literals;
    auto deadline = std::chrono::steady_clock::now() + 1h;
    for (const SchedulerStatus::Model& model : status_.models)
        deadline = std::min(deadline, model.unloads_at.value_or(deadline));
    changed_.wait_until(lock, deadline, [&] { return !scheduler_.is_idle() || !arrivals_.empty() || is_ending_; });
    for (std::unique_ptr<Job>& job : arrivals_) scheduler_.add(std::move(job));
    arrivals_.clear();
}

void SchedulerThread::run() {
    for (bool is_last = false; !is_last;) {
        std::unique_lock lock(mutex_);
        take_jobs(lock);
        const bool is_cancelled = is_cancelled_;
        is_last = is_ending_;
        lock.unlock();
        if (is_cancelled) scheduler_.cancel_all("the server is stopping");
        scheduler_.turn();
    }
}

}  // namespace quern
