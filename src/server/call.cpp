#include "server/call.h"

#include <fmt/format.h>

#include "base/ascii.h"
#include "server/json_text.h"

namespace quern::server {

namespace {

/// Looking up each key of an object takes time in the square of their count.
constexpr JsonLimits kBodyLimits{.keys = 1024, .values = 2'000'000};

/// Ollama's clients add or drop the default tag, and do not mind the case.
std::string plain_name(std::string_view name) {
    constexpr std::string_view kTag = ":latest";
    return ascii_lower(name.ends_with(kTag) ? name.substr(0, name.size() - kTag.size()) : name);
}

}  // namespace

Field Call::body() {
    if (body_.is_null()) {
        body_ = parse_json(std::exchange(request_.body, {}), "the body", kBodyLimits);
        if (!body_.is_object()) Field(body_).refuse_as_not("a JSON object");
    }
    return Field(body_);
}

const ServedModel& Call::model(const std::string& name) const {
    if (service_.models.size() == 1 || name.empty()) return service_.models.front();
    std::vector<std::string_view> names;
    for (const ServedModel& model : service_.models) {
        if (plain_name(model.name) == plain_name(name)) return model;
        names.push_back(model.name);
    }
    for (const ServedModel& model : service_.models) {
        if (model.given_name == name) return model;
    }
    throw HttpError(404, fmt::format("the model {} is not found; use one of: {}", quote(name), fmt::join(names, ", ")),
                    "model");
}

const ServedModel& Call::model_in_path() const {
    constexpr std::string_view kBefore = "/models/";
    return model(request_.path.substr(request_.path.find(kBefore) + kBefore.size()));
}

void Call::reply(const Json& body, int status) {
    connection_.reply(status, "application/json; charset=utf-8", serialize(body));
}

std::string Call::frame(const Json& event) const {
    if (dialect_.framing == Dialect::Framing::JsonLines) return serialize(event) + "\n";
    const bool is_named = dialect_.framing == Dialect::Framing::NamedEvents;
    return fmt::format("{}data: {}\n\n", is_named ? "event: " + event.value("type", "error") + "\n" : "",
                       serialize(event));
}

void Call::stream(const Json& keep_alive) {
    keep_alive_ = keep_alive.is_null() ? ": keep-alive\n\n" : frame(keep_alive);
}

void Call::send_text(std::string_view text) {
    if (!connection_.is_streaming()) {
        connection_.begin_stream(dialect_.framing == Dialect::Framing::JsonLines ? "application/x-ndjson"
                                                                                 : "text/event-stream; charset=utf-8");
    }
    connection_.send(text);
    last_sent_ = Clock::now();
}

void Call::send(const Json& event) { send_text(frame(event)); }

void Call::send_done() { send_text("data: [DONE]\n\n"); }

void Call::wait_for(const Bell& bell) {
    if (keep_alive_.empty()) return connection_.socket().wait_for(bell, Clock::now() + std::chrono::hours(1));
    if (Clock::now() >= last_sent_ + service_.keep_alive_interval) send_text(keep_alive_);
    connection_.socket().wait_for(bell, last_sent_ + service_.keep_alive_interval);
}

void Call::send_error(const HttpError& error) {
    if (connection_.is_streaming()) return send(dialect_.error(error));
    if (error.status == 401) connection_.add_header("WWW-Authenticate", "Bearer");
    if (error.status == 429 || error.status == 503) connection_.add_header("Retry-After", "1");
    reply(dialect_.error(error), error.status);
}

}  // namespace quern::server
