#pragma once

#include <atomic>
#include <exception>

namespace quern {

/// Carries an exception out of work that several threads share.
class FirstError {
public:
    /// Runs `task`, unless one has already thrown.
    void guard(auto task) noexcept {
        if (failed_.load(std::memory_order_relaxed)) return;
        try {
            task();
        } catch (...) {
            if (!failed_.exchange(true)) error_ = std::current_exception();
        }
    }

    /// Call this once the threads have finished.
    void rethrow() const {
        if (error_) std::rethrow_exception(error_);
    }

private:
    std::atomic<bool> failed_ = false;
    std::exception_ptr error_;
};

}  // namespace quern
