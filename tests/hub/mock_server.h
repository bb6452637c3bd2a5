#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/files.h"

namespace quern::test {

struct Request {
    std::string target;
    std::map<std::string, std::string> headers;  ///< By name, as the client spells it.

    std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct Response {
    int status = 200;
    std::string body;
    std::map<std::string, std::string> headers;
    size_t cut_after = std::string::npos;  ///< Bytes of the body to send before hanging up.
    size_t zeros = 0;                      ///< Follow the body, so that a huge one needs no memory.
};

/// HTTP/1.1 on a free loopback port: one request per connection, one connection at a time.
class MockServer {
public:
    using Handler = std::function<Response(const Request&)>;

    explicit MockServer(Handler handler);
    ~MockServer();

    std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }

    /// Those so far whose target contains `text`.
    std::vector<Request> requests(const std::string& text = "") const;

private:
    void serve(const FileDescriptor& connection);

    Handler handler_;
    FileDescriptor listener_;
    int port_ = 0;
    mutable std::mutex mutex_;
    std::vector<Request> requests_;
    std::thread thread_;
};

}  // namespace quern::test
