// Each connection has a thread, which mostly sleeps. So a route is plain code that reads from top to bottom, and
// templates, tokenizers and image decoders never hold up the scheduler.
#include "server/server.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <list>
#include <thread>

#include "base/signals.h"
#include "server/router.h"

namespace quern::server {

namespace {

/// SIGTERM and SIGINT, as a descriptor.
class StopSignals {
public:
    int descriptor() const { return descriptor_.get(); }
    /// Threads inherit this. Once all have deferred them, the signals only make the descriptor readable.
    void defer(bool is_on) const { pthread_sigmask(is_on ? SIG_BLOCK : SIG_UNBLOCK, &signals_, nullptr); }
    bool take() const {
        signalfd_siginfo signal{};
        return ::read(descriptor(), &signal, sizeof signal) > 0;
    }

private:
    sigset_t signals_ = heeded_signals({SIGINT, SIGTERM});
    FileDescriptor descriptor_{::signalfd(-1, &signals_, SFD_CLOEXEC | SFD_NONBLOCK)};
};

/// Loading can take minutes, and there is nothing to drain yet, so a signal meanwhile ends the process as usual.
std::unique_ptr<SchedulerThread> start_scheduler(const std::vector<ServedModel>& models,
                                                 const SchedulerOptions& options, const StopSignals& signals) {
    LoadableModels loadable;
    for (const ServedModel& model : models) loadable.push_back(model.loadable);
    signals.defer(true);
    auto started = std::async(std::launch::async, [&] { return std::make_unique<SchedulerThread>(loadable, options); });
    signals.defer(false);
    started.wait();
    signals.defer(true);
    return started.get();
}

/// A connection takes two descriptors, and the usual soft limit is 1,024.
void allow_more_files() {
    if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_NOFILE, &limit);
    }
}

class Clients {
public:
    Clients(const Router& router, const ServerOptions& options) : router_(router), options_(options) {}
    Clients(const Clients&) = delete;
    Clients& operator=(const Clients&) = delete;
    ~Clients() { close_idle(); }

    int count() const { return static_cast<int>(threads_.size()); }
    /// Rings when one has left.
    const Bell& departures() const { return departures_; }

    void add(FileDescriptor descriptor) {
        Thread& thread = threads_.emplace_back();
        try {
            thread.thread = std::jthread([this, &thread, socket = Socket(std::move(descriptor))]() mutable {
                converse(std::move(socket));
                thread.is_done = true;
                departures_.ring();
            });
        } catch (const std::system_error& error) {
            threads_.pop_back();
            options_.note(fmt::format("quern: a client was turned away: {}", error.what()));
        }
    }

    void forget_departed() {
        departures_.silence();
        threads_.remove_if([](const Thread& thread) { return thread.is_done.load(); });
    }

    /// The others end after their present request.
    void close_idle() const { closing_.ring(); }

private:
    struct Thread {
        std::atomic<bool> is_done = false;
        std::jthread thread;
    };

    void converse(Socket socket) const {
        try {
            Connection connection(std::move(socket), options_.limits, closing_);
            router_.converse(connection);
        } catch (const std::exception& error) {
            options_.note(fmt::format("quern: a connection failed: {}", error.what()));
        }
    }

    const Router& router_;
    const ServerOptions& options_;
    Bell closing_;
    Bell departures_;
    std::list<Thread> threads_;
};

/// A descriptor of -1 is left out.
void wait_for_any(int signals, int departures, int listener) {
    std::array watched{pollfd{signals, POLLIN, 0}, pollfd{departures, POLLIN, 0}, pollfd{listener, POLLIN, 0}};
    ::poll(watched.data(), watched.size(), -1);
}

}  // namespace

SchedulerStatus serve(Listener listener, const std::vector<ServedModel>& models, const ServerOptions& options) {
    std::signal(SIGPIPE, SIG_IGN);  // a log's reader may leave
    allow_more_files();
    const StopSignals signals;
    const std::unique_ptr<SchedulerThread> scheduler = start_scheduler(models, options.scheduler, signals);
    Service service{models, *scheduler, options.scheduler.parallel, options.keep_alive_interval};
    const Router router(
        service, Guard(options.access, listener), options.notes_requests ? options.note : [](const std::string&) {});
    Clients clients(router, options);

    listener.listen();
    options.note(fmt::format("Listening on {}", listener.url()));
    while (!signals.take()) {
        // Past the limit, new clients wait in the system's queue.
        const bool has_room = clients.count() < ServerOptions::kMostConnections;
        if (FileDescriptor client = has_room ? listener.accept() : FileDescriptor(-1); client.get() >= 0) {
            clients.add(std::move(client));
        } else {
            wait_for_any(signals.descriptor(), clients.departures().descriptor(),
                         has_room ? listener.descriptor() : -1);
        }
        clients.forget_departed();
    }

    listener.close();
    clients.close_idle();
    if (const SchedulerStatus status = scheduler->status(); status.running_jobs + status.waiting_jobs > 0)
        options.note("Finishing the requests in progress; a second signal cuts them short.");
    while (clients.count() > 0) {
        wait_for_any(signals.descriptor(), clients.departures().descriptor(), -1);
        if (signals.take()) scheduler->cancel_all();
        clients.forget_departed();
    }
    return scheduler->status();
}

}  // namespace quern::server
