#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace quern::cpu {

/// With fewer tasks than this for each worker of a loop, some would finish long before the others.
constexpr int kTasksPerWorker = 4;

/// Cuts `count` items into one run for each worker, as evenly as can be.
struct Shares {
    int count;
    int workers;

    int start(int worker) const { return static_cast<int>((int64_t{count} * worker + workers - 1) / workers); }
    int owner(int item) const { return static_cast<int>(int64_t{item} * workers / count); }
};

/// Threads that live as long as a model, and help one caller with its loops.
///
/// A loop ends when its tasks are done, not when every thread has turned up. So a thread that has lost its core delays
/// nobody, unless it was in the middle of a task.
class ThreadTeam {
public:
    static constexpr int kMostThreads = 1024;

    explicit ThreadTeam(int size);
    ThreadTeam(const ThreadTeam&) = delete;
    ThreadTeam& operator=(const ThreadTeam&) = delete;
    ~ThreadTeam();

    int size() const { return static_cast<int>(runs_.size()); }

    /// Calls `task(i, worker)` once for each i below `count`, and returns when all calls are done. The caller is
    /// worker 0. A task must not start a loop. If any throw, the first exception comes out of this call, once none is
    /// running. The other calls may or may not have been made, and the team can be used again.
    ///
    /// Each worker goes through its own share in order, which keeps its reads of memory in sequence. One that finishes
    /// early takes from the far ends of the others'.
    template <class Task>
    void for_each(int count, const Task& task) {
        if (count <= 1 || size() == 1) {
            for (int i = 0; i < count; ++i) task(i, 0);
            return;
        }
        lead(count, &task, [](const void* bound, int i, int worker) { (*static_cast<const Task*>(bound))(i, worker); });
    }

private:
    static constexpr size_t kCacheLine = 64;
    using Call = void (*)(const void* task, int index, int worker);

    /// The tasks of one worker's share that nobody has taken.
    class alignas(kCacheLine) Run {
    public:
        enum class End { Near, Far };

        void assign(int first, int end) { tasks_.store({first, end}, std::memory_order_release); }
        bool empty() const;
        /// A task, or -1.
        int take(End end);

    private:
        struct alignas(8) Tasks {
            int first;
            int end;
        };
        std::atomic<Tasks> tasks_{{0, 0}};
    };

    /// Lets threads wait for a condition. While none is asleep, ringing it is nearly free.
    class alignas(kCacheLine) Bell {
    public:
        template <class Condition>
        void wait_until(Condition holds);
        /// To be called after a change that may have made a condition hold.
        void ring();

    private:
        std::atomic<int> sleepers_ = 0;
        std::atomic<uint32_t> rings_ = 0;
    };

    void lead(int count, const void* task, Call call);
    void follow(int worker);
    void work(int worker);
    void stop();

    std::vector<Run> runs_;  // by worker
    std::vector<std::thread> threads_;
    std::atomic<bool> stopping_ = false;
    Bell started_;
    Bell finished_;
    // A worker reads the loop only while it holds one of its tasks, and the loop cannot change until that is done.
    alignas(kCacheLine) const void* task_ = nullptr;
    Call call_ = nullptr;
    std::atomic<bool> has_failed_ = false;
    std::exception_ptr failure_;  // written by the one task that sets `has_failed_`, before it counts as finished
    alignas(kCacheLine) std::atomic<int> unfinished_ = 0;
};

}  // namespace quern::cpu
