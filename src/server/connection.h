#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/socket.h"

namespace quern::server {

struct HttpLimits {
    static constexpr size_t kHeadBytes = 32 << 10;

    size_t body_bytes = 32 << 20;
    /// For a connection to stay idle, for a request to arrive whole, and for a client to take some of its reply.
    Clock::duration timeout = std::chrono::seconds(60);
};

struct HttpRequest {
    /// `name` is in lower case. The values of a repeated header are joined by commas.
    std::optional<std::string> header(const std::string& name) const;

    std::string method;
    std::string path;  ///< Decoded, as the query is.
    std::map<std::string, std::string> query;
    std::map<std::string, std::string> headers;
    std::string body;
};

/// HTTP/1.1 on one socket: requests and their replies, in turn. Bad requests throw HttpError, and a client that has
/// gone Disconnected.
class Connection {
public:
    /// Once `closing` rings, it takes no request that has not begun to arrive.
    Connection(Socket socket, const HttpLimits& limits, const Bell& closing);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    /// The next request but for its body. False if there will be none.
    bool read_head(HttpRequest& request);
    void read_body(HttpRequest& request);

    /// For the coming reply.
    void add_header(std::string_view name, std::string_view value);
    void reply(int status, std::string_view content_type, std::string_view body);
    /// A reply of status 200, in parts.
    void begin_stream(std::string_view content_type);
    void send(std::string_view part);
    void end_stream();
    bool is_streaming() const { return is_streaming_; }
    /// Of the reply to the present request, or 0.
    int status() const { return status_; }

    /// Of the present request's body and its reply.
    size_t traffic() const { return traffic_; }

    const Socket& socket() const { return socket_; }

private:
    struct Parser;

    /// Gives the parser input until it has the head, or else the whole request.
    void parse(bool whole);
    std::string head(int status, std::string_view content_type);

    Socket socket_;
    HttpLimits limits_;
    const Bell& closing_;
    std::string input_;  // not yet parsed
    std::unique_ptr<Parser> parser_;
    Clock::time_point deadline_;  // for the present request to arrive
    std::string extra_headers_;
    int status_ = 0;
    size_t traffic_ = 0;
    bool is_head_only_ = false;
    bool speaks_http_1_1_ = true;
    bool is_streaming_ = false;
    bool is_open_ = true;  // to another request
};

}  // namespace quern::server
