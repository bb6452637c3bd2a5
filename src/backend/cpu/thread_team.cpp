#include "backend/cpu/thread_team.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/signals.h"

namespace quern::cpu {

namespace {

void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

}  // namespace

bool ThreadTeam::Run::empty() const {
    const Tasks tasks = tasks_.load(std::memory_order_relaxed);
    return tasks.first == tasks.end;
}

int ThreadTeam::Run::take(End end) {
    for (Tasks tasks = tasks_.load(std::memory_order_relaxed); tasks.first < tasks.end;) {
        Tasks rest = tasks;
        const int taken = end == End::Near ? rest.first++ : --rest.end;
        if (tasks_.compare_exchange_weak(tasks, rest, std::memory_order_acquire, std::memory_order_relaxed))
            return taken;
    }
    return -1;
}

/// Most waits last a few microseconds, so spin first. Then offer the core to a teammate that may need it, and only then
/// sleep, since waking costs tens of microseconds.
template <class Condition>
void ThreadTeam::Bell::wait_until(Condition holds) {
    constexpr int kSpins = 200;
    constexpr int kYields = 1000;
    for (int attempt = 0; attempt < kSpins + kYields; ++attempt) {
        if (holds()) return;
        attempt < kSpins ? pause() : std::this_thread::yield();
    }
    // With the fence in `ring`, either the ringer sees this sleeper, or this sleeper sees the change.
    ++sleepers_;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (uint32_t rings = rings_; !holds(); rings = rings_) rings_.wait(rings);
    --sleepers_;
}

void ThreadTeam::Bell::ring() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (sleepers_.load(std::memory_order_relaxed) == 0) return;
    ++rings_;
    rings_.notify_all();
}

ThreadTeam::ThreadTeam(int size) : runs_(size) {
    QUERN_ASSERT(size >= 1 && size <= kMostThreads);
    threads_.reserve(size);
    const auto for_the_workers = DeferredSignals::all();
    try {
        for (int worker = 1; worker < size; ++worker) threads_.emplace_back([this, worker] { follow(worker); });
    } catch (const std::system_error& error) {
        stop();
        fail("cannot start {} threads: {}; ask for fewer with -t", size, error.what());
    }
}

ThreadTeam::~ThreadTeam() { stop(); }

void ThreadTeam::stop() {
    stopping_ = true;
    started_.ring();
    for (std::thread& thread : threads_) thread.join();
}

void ThreadTeam::lead(int count, const void* task, Call call) {
    task_ = task;
    call_ = call;
    unfinished_.store(count, std::memory_order_relaxed);
    const Shares shares{count, size()};
    for (int worker = size() - 1; worker >= 0; --worker)
        runs_[worker].assign(shares.start(worker), shares.start(worker + 1));
    started_.ring();
    work(0);
    finished_.wait_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; });
    if (!failure_) return;
    has_failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadTeam::follow(int worker) {
    while (!stopping_) {
        started_.wait_until([&] { return !runs_[worker].empty() || stopping_; });
        work(worker);
    }
}

void ThreadTeam::work(int worker) {
    for (int turn = 0; turn < size(); ++turn) {
        if (turn > 0 && !runs_[worker].empty()) return;  // the next loop has begun, and its own share comes first
        Run& run = runs_[(worker + turn) % size()];
        const Run::End end = turn == 0 ? Run::End::Near : Run::End::Far;
        int done = 0;
        for (int i = run.take(end); i >= 0; i = run.take(end), ++done) {
            // A task that throws counts as finished, so the loop ends as usual.
            try {
                call_(task_, i, worker);
            } catch (...) {
                if (!has_failed_.exchange(true)) failure_ = std::current_exception();
            }
        }
        if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_release) == done) finished_.ring();
    }
}

}  // namespace quern::cpu
