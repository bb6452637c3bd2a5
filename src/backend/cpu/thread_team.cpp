#include "backend/cpu/thread_team.h"

#include <system_error>

#include "base/error.h"

namespace quern::cpu {

namespace {

void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// Most waits last a microsecond, so spin first. Then offer the core to a teammate that may need it, and only then
/// sleep, since waking costs tens of microseconds.
void wait_for_change(const std::atomic<uint32_t>& value, uint32_t old) {
    constexpr int kSpins = 200;
    constexpr int kYields = 1000;
    for (int attempt = 0; attempt < kSpins + kYields; ++attempt) {
        if (value.load(std::memory_order_acquire) != old) return;
        attempt < kSpins ? pause() : std::this_thread::yield();
    }
    value.wait(old, std::memory_order_acquire);
}

}  // namespace

int Worker::claim(int owner, int count) {
    const auto run_start = [&](int worker) {
        return static_cast<int>((int64_t{count} * worker + team_size() - 1) / team_size());
    };
    const int length = run_start(owner + 1) - run_start(owner);
    std::atomic<int>& claimed = team_.cursors_[owner].claimed[parity_];
    // Looking first leaves a finished run's cache line shared.
    if (length == 0 || claimed.load(std::memory_order_relaxed) >= length) return -1;
    const int taken = claimed.fetch_add(1, std::memory_order_relaxed);
    return taken < length ? run_start(owner) + taken : -1;
}

void Worker::finish_loop() {
    parity_ ^= 1;
    team_.cursors_[index_].claimed[parity_].store(0, std::memory_order_relaxed);
    team_.meet();
}

ThreadTeam::ThreadTeam(int size) : size_(size), cursors_(size) {
    QUERN_ASSERT(size >= 1 && size <= kMostThreads);
    threads_.reserve(size);
    try {
        for (int index = 1; index < size; ++index) threads_.emplace_back([this, index] { serve(index); });
    } catch (const std::system_error& error) {
        arrived_ += size - 1 - static_cast<int>(threads_.size());  // stand in for those that never started
        stop();
        fail("cannot start {} threads: {}; ask for fewer with -t", size, error.what());
    }
}

ThreadTeam::~ThreadTeam() { stop(); }

void ThreadTeam::stop() {
    job_ = nullptr;
    meet();
    for (std::thread& thread : threads_) thread.join();
}

void ThreadTeam::run(const std::function<void(Worker&)>& job) {
    job_ = &job;
    meet();
    job(caller_);
    meet();
}

void ThreadTeam::serve(int index) {
    Worker worker(*this, index);
    for (meet(); job_ != nullptr; meet()) {
        (*job_)(worker);
        meet();
    }
}

void ThreadTeam::meet() {
    const uint32_t meeting = meetings_.load(std::memory_order_relaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 < size_) {
        wait_for_change(meetings_, meeting);
        return;
    }
    arrived_.store(0, std::memory_order_relaxed);
    meetings_.store(meeting + 1);  // sequentially consistent, or a thread just going to sleep could miss it
    meetings_.notify_all();
}

}  // namespace quern::cpu
