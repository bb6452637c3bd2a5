#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace quern::cpu {

class ThreadTeam;

/// One thread's handle on its team, while the team runs a job.
class Worker {
public:
    Worker(ThreadTeam& team, int index) : team_(team), index_(index) {}

    int index() const { return index_; }
    int team_size() const;

    /// Calls `task(i)` once for each i below `count`, somewhere in the team, and returns when all calls are done.
    /// Every worker must make the same calls to this in the same order.
    ///
    /// Each worker starts on its own run of consecutive tasks, which keeps its reads of memory in one stream. One that
    /// finishes early takes from the others' runs, so a slow or descheduled thread holds nobody up for long.
    template <class Task>
    void for_each(int count, Task task) {
        for (int turn = 0; turn < team_size(); ++turn) {
            const int owner = (index_ + turn) % team_size();
            for (int i = claim(owner, count); i >= 0; i = claim(owner, count)) task(i);
        }
        finish_loop();
    }

private:
    /// The next task of `owner`'s run, or -1.
    int claim(int owner, int count);
    void finish_loop();

    ThreadTeam& team_;
    int index_;
    int parity_ = 0;
};

/// Threads that live as long as a model, and run one job at a time together.
class ThreadTeam {
public:
    static constexpr int kMostThreads = 1024;

    explicit ThreadTeam(int size);
    ThreadTeam(const ThreadTeam&) = delete;
    ThreadTeam& operator=(const ThreadTeam&) = delete;
    ~ThreadTeam();

    int size() const { return size_; }

    /// Runs `job` on every thread, the caller's being worker 0. The job must not throw.
    void run(const std::function<void(Worker&)>& job);

private:
    friend class Worker;

    static constexpr size_t kCacheLine = 64;

    /// Tasks claimed from one worker's run. Loops alternate between the two, so one can be reset while the other is
    /// used.
    struct alignas(kCacheLine) Cursor {
        std::array<std::atomic<int>, 2> claimed{};
    };

    void serve(int index);
    void meet();
    void stop();

    int size_;
    std::vector<Cursor> cursors_;
    Worker caller_{*this, 0};
    const std::function<void(Worker&)>* job_ = nullptr;  // null at a meeting means stop
    alignas(kCacheLine) std::atomic<int> arrived_ = 0;
    alignas(kCacheLine) std::atomic<uint32_t> meetings_ = 0;
    std::vector<std::thread> threads_;
};

inline int Worker::team_size() const { return team_.size(); }

}  // namespace quern::cpu
