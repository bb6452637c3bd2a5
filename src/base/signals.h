#pragma once

#include <csignal>
#include <initializer_list>

namespace quern {

/// Leaves out those that the process ignores, since even such a signal is kept while it is blocked. A shell starts a
/// script's background jobs with SIGINT ignored, so that Ctrl-C leaves them running.
inline sigset_t heeded_signals(std::initializer_list<int> signals) {
    sigset_t heeded{};
    sigemptyset(&heeded);
    for (const int signal : signals) {
        struct sigaction action {};
        sigaction(signal, nullptr, &action);
        if (action.sa_handler != SIG_IGN) sigaddset(&heeded, signal);
    }
    return heeded;
}

/// While one exists, these signals wait to be asked about instead of ending the process. Threads started meanwhile
/// inherit that, so start any that last under one, or they would take the signals.
class DeferredSignals {
public:
    /// All but those for a fault in the thread itself. It is for starting threads in what may be another's process.
    static DeferredSignals all() {
        sigset_t signals{};
        sigfillset(&signals);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&signals, fault);
        return DeferredSignals(&signals);
    }

    explicit DeferredSignals(std::initializer_list<int> signals) : signals_(heeded_signals(signals)) { block(); }
    DeferredSignals(const DeferredSignals&) = delete;
    DeferredSignals& operator=(const DeferredSignals&) = delete;
    /// One that nobody took is delivered now.
    ~DeferredSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

    /// Whether one has come since the last call.
    bool take() const {
        const timespec no_wait{};
        return sigtimedwait(&signals_, nullptr, &no_wait) > 0;
    }

private:
    explicit DeferredSignals(const sigset_t* signals) : signals_(*signals) { block(); }
    void block() { pthread_sigmask(SIG_BLOCK, &signals_, &previous_); }

    sigset_t signals_;
    sigset_t previous_{};
};

}  // namespace quern
