#pragma once

#include <csignal>

#include "base/signals.h"

namespace quern::cli {

/// While one exists, Ctrl-C waits to be asked about instead of ending the process. Threads started meanwhile inherit
/// that, so start the engine's under one, or they would take the signal.
class DeferredInterrupt {
public:
    DeferredInterrupt() {
        sigemptyset(&interrupt_);
        if (!is_interrupt_ignored()) sigaddset(&interrupt_, SIGINT);  // blocked, even an ignored signal would be kept
        pthread_sigmask(SIG_BLOCK, &interrupt_, &previous_);
    }
    DeferredInterrupt(const DeferredInterrupt&) = delete;
    DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;
    /// A Ctrl-C that nobody took is delivered now.
    ~DeferredInterrupt() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

    /// Whether Ctrl-C was pressed since the last call.
    bool take() const {
        const timespec no_wait{};
        return sigtimedwait(&interrupt_, nullptr, &no_wait) == SIGINT;
    }

private:
    sigset_t interrupt_{};
    sigset_t previous_{};
};

}  // namespace quern::cli
