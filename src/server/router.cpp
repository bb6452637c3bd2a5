#include "server/router.h"

#include <malloc.h>

#include <algorithm>
#include <new>

#include "base/stopwatch.h"

namespace quern::server {

namespace {

/// Call it while handling the exception.
HttpError as_http_error() {
    try {
        throw;
    } catch (const HttpError& error) {
        return error;
    } catch (const PromptTooLong& error) {
        HttpError refusal(400, error.what());
        refusal.overflow = {error.tokens, error.context};
        return refusal;
    } catch (const grammar::SchemaError& error) {
        return {400, error.what(), error.path};
    } catch (const QueueFull& error) {
        return {429, error.what()};
    } catch (const Error& error) {
        return {400, error.what()};
    } catch (const std::bad_alloc&) {
        return {503, "the server is out of memory; try again later"};
    } catch (const Disconnected&) {
        throw;
    } catch (const std::exception& error) {
        return {500, fmt::format("quern has a bug ({}); please report it", error.what())};
    }
}

/// A browser asks this before it lets another site's page make a request.
void answer_preflight(Connection& connection, const HttpRequest& request) {
    connection.add_header("Access-Control-Allow-Methods", "GET, POST");
    connection.add_header("Access-Control-Allow-Headers",
                          request.header("access-control-request-headers").value_or("*"));
    connection.add_header("Access-Control-Max-Age", "600");
    connection.reply(204, "", "");
}

}  // namespace

Router::Router(Service& service, Guard guard, Log log)
    : service_(service), guard_(std::move(guard)), log_(std::move(log)) {
    for (const auto routes : {anthropic_routes, openai_routes, responses_routes, ollama_routes, embedding_routes,
                              llama_cpp_routes, monitoring_routes, page_routes}) {
        std::ranges::copy(routes(), std::back_inserter(routes_));
    }
}

const Route* Router::find(const HttpRequest& request) const {
    const auto found = std::ranges::find_if(routes_, [&](const Route& route) {
        if (route.telling_header != nullptr && !request.header(route.telling_header)) return false;
        const std::string_view path = route.path;
        return path.ends_with('*') ? request.path.starts_with(path.substr(0, path.size() - 1)) : request.path == path;
    });
    return found != routes_.end() ? &*found : nullptr;
}

void Router::dispatch(Call& call, HttpRequest& request, const Route* route) const {
    Connection& connection = call.connection();
    guard_.check_source(request);
    if (const auto origin = request.header("origin")) {
        connection.add_header("Access-Control-Allow-Origin", *origin);
        connection.add_header("Vary", "Origin");
    }
    if (request.method == "OPTIONS") return answer_preflight(connection, request);
    if (route == nullptr || route->needs_key) guard_.check_key(request);
    connection.read_body(request);

    if (route == nullptr)
        throw HttpError(404, fmt::format("there is no route {}; check the path", quote(request.path)));
    if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
        connection.add_header("Allow", route->method);
        throw HttpError(405,
                        fmt::format("{} does not take {}; use {}", route->path, quote(request.method), route->method));
    }
    route->answer(call);
}

bool Router::answer_next(Connection& connection) const {
    HttpRequest request;
    std::optional<HttpError> failure;
    try {
        if (!connection.read_head(request)) return false;
    } catch (const HttpError& error) {
        failure = error;
    }
    const Stopwatch watch;
    const Route* route = find(request);
    const Dialect& usual = request.path.starts_with("/api/") ? kOllamaDialect : kOpenAiDialect;
    Call call(service_, connection, request, route != nullptr ? *route->dialect : usual);
    try {
        if (!failure) dispatch(call, request, route);
    } catch (const std::exception&) {
        failure = as_http_error();
    }
    if (failure) call.send_error(*failure);
    if (connection.is_streaming()) connection.end_stream();

    const int status = failure ? failure->status : connection.status();
    service_.replies.add(status);
    log_(fmt::format("{} {} {} in {:.3f} s{}{}", request.method, quote(request.path), status, watch.seconds(),
                     failure ? ": " : "", failure ? failure->what() : ""));
    return true;
}

void Router::converse(Connection& connection) const {
    try {
        while (answer_next(connection)) {
            // The allocator would keep what a large request needed for good.
            constexpr size_t kLargeTraffic = 1 << 20;
            if (connection.traffic() > kLargeTraffic) ::malloc_trim(0);
        }
    } catch (const Disconnected&) {
        // Its jobs were abandoned on the way here.
    }
}

}  // namespace quern::server
