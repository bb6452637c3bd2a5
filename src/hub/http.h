// GET requests that follow redirects, outlast passing failures, and show the token to the endpoint alone.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/settings.h"

namespace quern::hub {

/// A server's answer that asking again would not change.
class Refusal : public Error {
public:
    Refusal(const std::string& message, int status, std::string hub_code)
        : Error(message), status(status), hub_code(std::move(hub_code)) {}

    int status;
    std::string hub_code;  ///< The X-Error-Code header, such as "GatedRepo".
};

class HttpClient {
public:
    using Sink = std::function<void(std::string_view bytes)>;

    struct Page {
        std::string body;
        std::optional<std::string> next_url;  ///< From the Link header.
    };

    /// `retry_delay` is the first pause after a failure. Each further one is twice as long.
    HttpClient(NetworkSettings settings, std::chrono::milliseconds retry_delay);

    const NetworkSettings& settings() const { return settings_; }

    /// `what` stands for the resource in errors.
    Page get(const std::string& url, std::string_view what);

    /// Hands bytes [begin, end) of a file of `size` bytes to `sink`: in order and once each, however many connections
    /// that takes and whether or not the server honours ranges.
    void read(const std::string& url, uint64_t begin, uint64_t end, uint64_t size, std::string_view what,
              const Sink& sink);

private:
    struct Exchange;

    /// Each returns the cause of a failure that may pass, and throws for any other.
    using Setback = std::optional<std::string>;
    Setback send(Exchange& exchange);
    Setback send_following_redirects(Exchange& exchange);

    /// Repeats `attempt` until it succeeds. Failures count for less while `position` advances.
    void persist(std::string_view what, const uint64_t& position, const std::function<Setback()>& attempt) const;

    NetworkSettings settings_;
    std::chrono::milliseconds retry_delay_;
    std::unique_ptr<void, void (*)(void*)> curl_;  // kept between requests, and its connections with it
};

}  // namespace quern::hub
