#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace quern {

/// A mutex that serves threads in the order in which they come. With a plain one, a thread that locks it again at once
/// can keep the others out for ever.
class Turns {
public:
    void lock() {
        std::unique_lock guard(mutex_);
        changed_.wait(guard, [this, ticket = issued_++] { return served_ == ticket; });
    }
    void unlock() {
        const std::scoped_lock guard(mutex_);
        ++served_;
        changed_.notify_all();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    uint64_t issued_ = 0;
    uint64_t served_ = 0;
};

}  // namespace quern
