#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "scheduler/scheduler_thread.h"
#include "server/connection.h"
#include "server/field.h"
#include "server/http_error.h"
#include "server/served_model.h"

namespace quern::server {

/// How an API words errors, and frames the events of a stream.
struct Dialect {
    enum class Framing { DataEvents, NamedEvents, JsonLines };

    Json (*error)(const HttpError& error);
    Framing framing;
};

/// Counts replies by status, from any thread.
class ReplyCounts {
public:
    void add(int status) {
        const std::lock_guard lock(mutex_);
        ++counts_[status];
    }
    std::map<int, int64_t> by_status() const {
        const std::lock_guard lock(mutex_);
        return counts_;
    }

private:
    mutable std::mutex mutex_;
    std::map<int, int64_t> counts_;
};

/// What all calls share.
struct Service {
    const std::vector<ServedModel>& models;  ///< In the scheduler's order.
    SchedulerThread& scheduler;
    int parallel;
    Clock::duration keep_alive_interval;
    ReplyCounts replies{};
};

/// One request and its reply.
class Call {
public:
    Call(Service& service, Connection& connection, HttpRequest& request, const Dialect& dialect)
        : service_(service), connection_(connection), request_(request), dialect_(dialect) {}

    Service& service() const { return service_; }
    Connection& connection() const { return connection_; }
    const HttpRequest& request() const { return request_; }
    /// As a JSON object.
    Field body();

    /// With one model, any name will do. With several, an empty name means the first.
    const ServedModel& model(const std::string& name) const;
    const ServedModel& model() { return model(body()["model"].text_or("")); }
    /// The one whose name follows "/models/".
    const ServedModel& model_in_path() const;
    int index_of(const ServedModel& model) const { return static_cast<int>(&model - service_.models.data()); }

    void reply(const Json& body, int status = 200);
    /// Makes the reply a stream, which begins with its first event. `keep_alive` is sent whenever it has been quiet for
    /// a while, and null stands for a comment.
    void stream(const Json& keep_alive = {});
    void send(const Json& event);
    /// The event that is not JSON.
    void send_done();
    /// Until the bell rings or a keep-alive is due.
    void wait_for(const Bell& bell);
    /// As the reply, or as the last event if the stream has begun.
    void send_error(const HttpError& error);

private:
    std::string frame(const Json& event) const;
    void send_text(std::string_view text);

    Service& service_;
    Connection& connection_;
    HttpRequest& request_;
    const Dialect& dialect_;
    Json body_;
    std::string keep_alive_;  // empty unless the reply is a stream
    Clock::time_point last_sent_ = Clock::now();
};

}  // namespace quern::server
