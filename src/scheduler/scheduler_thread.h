#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "scheduler/scheduler.h"

namespace quern {

class QueueFull : public Error {
public:
    using Error::Error;
};

/// A Scheduler on a thread of its own. Any thread may call it.
class SchedulerThread {
public:
    /// Returns once the first model is loaded.
    SchedulerThread(const LoadableModels& models, const SchedulerOptions& options);
    SchedulerThread(const SchedulerThread&) = delete;
    SchedulerThread& operator=(const SchedulerThread&) = delete;
    ~SchedulerThread();

    /// How many jobs may be unfinished at once.
    int capacity() const { return capacity_; }
    /// Takes all the jobs, or throws QueueFull.
    void submit(std::vector<std::unique_ptr<Job>> jobs);
    /// Ends every job, now and from now on, as Unavailable.
    void cancel_all();
    SchedulerStatus status() const;

private:
    void run();
    /// Waits for something to do, and hands over the new jobs.
    void take_jobs(std::unique_lock<std::mutex>& lock);
    int count_unfinished() const;

    int capacity_;
    Scheduler scheduler_;  // only the thread touches it
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::unique_ptr<Job>> arrivals_;
    int64_t submitted_ = 0;
    SchedulerStatus status_;
    bool is_cancelled_ = false;
    bool is_ending_ = false;
    std::thread thread_;
};

}  // namespace quern
