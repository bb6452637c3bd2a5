#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scheduler/scheduler.h"
#include "server/guard.h"
#include "server/served_model.h"

namespace quern::server {

struct ServerOptions {
    static constexpr int kMostConnections = 1024;

    Access access;
    HttpLimits limits;
    Clock::duration keep_alive_interval = std::chrono::seconds(5);
    SchedulerOptions scheduler;
    std::function<void(const std::string& line)> note;
    bool notes_requests = false;
};

/// Loads the first model, and answers clients until SIGTERM or SIGINT. It then finishes the requests that it has,
/// unless a second signal comes. No other thread may be running yet, or that one would take the signals.
/// Returns the final counts.
SchedulerStatus serve(Listener listener, const std::vector<ServedModel>& models, const ServerOptions& options);

}  // namespace quern::server
