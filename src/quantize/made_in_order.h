#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.h"

namespace quern {

/// Makes `make(0)`, `make(1)` and so on on several threads, for one thread to take in that order. They run only a few
/// results ahead of it, so memory stays small however slowly it takes them.
template <class Result>
class MadeInOrder {
public:
    MadeInOrder(size_t count, int threads, std::function<Result(size_t)> make)
        : count_(count), most_ahead_(size_t{4} * threads), make_(std::move(make)) {
        try {
            for (int i = 0; i < threads; ++i)
                threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
        } catch (const std::system_error& error) {
            fail("cannot start {} threads: {}; ask for fewer with -t", threads, error.what());
        }
    }

    /// The next result, or what making it threw.
    Result take() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return !ahead_.empty(); });
        std::future<Result> next = std::move(ahead_.front());
        ahead_.pop_front();
        lock.unlock();
        changed_.notify_all();
        return next.get();
    }

private:
    void work(const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            std::unique_lock lock(mutex_);
            if (!changed_.wait(lock, stop, [&] { return ahead_.size() < most_ahead_; }) || started_ == count_) return;
            std::packaged_task<Result()> task([this, index = started_++] { return make_(index); });
            ahead_.push_back(task.get_future());
            lock.unlock();
            changed_.notify_all();
            task();
        }
    }

    size_t count_;
    size_t most_ahead_;
    std::function<Result(size_t)> make_;
    std::mutex mutex_;
    std::condition_variable_any changed_;
    size_t started_ = 0;
    std::deque<std::future<Result>> ahead_;  // started and not yet taken
    std::vector<std::jthread> threads_;      // last, so that they stop before the rest is destroyed
};

}  // namespace quern
