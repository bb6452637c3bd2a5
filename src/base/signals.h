#pragma once

#include <csignal>

namespace quern {

/// A shell starts a script's background jobs that way, so that Ctrl-C leaves them running.
inline bool is_interrupt_ignored() {
    struct sigaction action {};
    sigaction(SIGINT, nullptr, &action);
    return action.sa_handler == SIG_IGN;
}

}  // namespace quern
