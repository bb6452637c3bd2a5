#include "hub/mock_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/error.h"

namespace quern::test {

namespace {

Request parse_request(const std::string& head) {
    Request request;
    std::istringstream lines(head);
    std::string line;
    lines >> line >> request.target;
    while (std::getline(lines, line)) {
        const size_t colon = line.find(": ");
        if (colon != std::string::npos)
            request.headers[line.substr(0, colon)] = line.substr(colon + 2, line.size() - colon - 3);
    }
    return request;
}

}  // namespace

MockServer::MockServer(Handler handler) : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_.get(), generic, size) != 0 || ::listen(listener_.get(), SOMAXCONN) != 0 ||
        ::getsockname(listener_.get(), generic, &size) != 0) {
        fail("cannot listen on the loopback address: {}", last_system_error());
    }
    port_ = ntohs(address.sin_port);
    thread_ = std::thread([this] {
        for (int accepted = 0; (accepted = ::accept(listener_.get(), nullptr, nullptr)) >= 0;)
            serve(FileDescriptor(accepted));
    });
}

MockServer::~MockServer() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
}

std::vector<Request> MockServer::requests(const std::string& text) const {
    const std::lock_guard lock(mutex_);
    std::vector<Request> matching;
    for (const Request& request : requests_) {
        if (request.target.find(text) != std::string::npos) matching.push_back(request);
    }
    return matching;
}

void MockServer::serve(const FileDescriptor& connection) {
    std::string head;
    std::array<char, 4096> buffer{};
    while (!head.ends_with("\r\n\r\n")) {
        const ssize_t count = ::recv(connection.get(), buffer.data(), buffer.size(), 0);
        if (count <= 0) return;
        head.append(buffer.data(), count);
    }
    const Request request = parse_request(head);
    {
        const std::lock_guard lock(mutex_);
        requests_.push_back(request);
    }
    const Response response = handler_(request);
    std::string text = fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n", response.status,
                                   response.body.size() + response.zeros);
    for (const auto& [name, value] : response.headers) text += fmt::format("{}: {}\r\n", name, value);
    text += "\r\n" + response.body.substr(0, response.cut_after);
    ::send(connection.get(), text.data(), text.size(), MSG_NOSIGNAL);
    const std::string zeros(std::min(response.zeros, size_t{1} << 20), '\0');
    for (size_t sent = 0; sent < response.zeros; sent += zeros.size())
        ::send(connection.get(), zeros.data(), std::min(zeros.size(), response.zeros - sent), MSG_NOSIGNAL);
}

}  // namespace quern::test
