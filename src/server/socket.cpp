#include "server/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <span>
#include <thread>

#include "server/http_error.h"

namespace quern::server {

namespace {

using namespace std::chrono_literals;

/// False if the deadline passed first.
bool poll_until(std::span<pollfd> watched, Clock::time_point deadline) {
    while (true) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        const int ready =
            ::poll(watched.data(), watched.size(), static_cast<int>(std::clamp(left, 0ms, 60'000ms).count()));
        if (ready > 0) return true;
        if (Clock::now() >= deadline) return false;
    }
}

void switch_on(const FileDescriptor& socket, int level, int option) {
    const int on = 1;
    ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

}  // namespace

Socket::Socket(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {
    switch_on(descriptor_, IPPROTO_TCP, TCP_NODELAY);
    switch_on(descriptor_, SOL_SOCKET, SO_KEEPALIVE);
}

Socket::Arrival Socket::receive(std::string& bytes, Clock::time_point deadline, const Bell* interruption) {
    std::array<char, 1 << 16> buffer;
    while (Clock::now() < deadline) {
        const ssize_t count = ::recv(descriptor_.get(), buffer.data(), buffer.size(), 0);
        if (count > 0) {
            bytes.append(buffer.data(), count);
            return Arrival::Bytes;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) return Arrival::End;
        std::array watched{pollfd{descriptor_.get(), POLLIN, 0},
                           pollfd{interruption != nullptr ? interruption->descriptor() : -1, POLLIN, 0}};
        if (poll_until(watched, deadline) && watched[0].revents == 0) return Arrival::Interrupted;
    }
    return Arrival::Timeout;
}

void Socket::send(std::string_view bytes, Clock::duration patience) {
    while (!bytes.empty()) {
        const ssize_t count = ::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        std::array watched{pollfd{descriptor_.get(), POLLOUT, 0}};
        if (count >= 0) {
            bytes.remove_prefix(count);
        } else if ((errno != EAGAIN && errno != EINTR) || !poll_until(watched, Clock::now() + patience)) {
            throw Disconnected();
        }
    }
}

void Socket::wait_for(const Bell& bell, Clock::time_point deadline) const {
    std::array watched{pollfd{descriptor_.get(), POLLRDHUP, 0}, pollfd{bell.descriptor(), POLLIN, 0}};
    if (poll_until(watched, deadline) && watched[0].revents != 0) throw Disconnected();
    bell.silence();
}

void Socket::linger() {
    ::shutdown(descriptor_.get(), SHUT_WR);
    const Clock::time_point deadline = Clock::now() + 2s;
    for (std::string dropped; receive(dropped, deadline) == Arrival::Bytes;) dropped.clear();
}

Listener::Listener(const std::string& host, int port) : host_(host) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    // Clients that are given "localhost" do not all try IPv6.
    const char* name = host == "localhost" ? "127.0.0.1" : host.c_str();
    if (const int error = ::getaddrinfo(name, std::to_string(port).c_str(), &hints, &first); error != 0)
        fail("cannot find the host {}: {}; give --host an address of this machine", quote(host), ::gai_strerror(error));
    const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> found(first, ::freeaddrinfo);

    descriptor_ = FileDescriptor(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    switch_on(descriptor_, SOL_SOCKET, SO_REUSEADDR);
    if (::bind(descriptor_.get(), found->ai_addr, found->ai_addrlen) != 0)
        fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port, last_system_error());

    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    ::getsockname(descriptor_.get(), reinterpret_cast<sockaddr*>(&bound), &size);
    std::array<char, NI_MAXHOST> address{};
    std::array<char, NI_MAXSERV> service{};
    ::getnameinfo(reinterpret_cast<sockaddr*>(&bound), size, address.data(), address.size(), service.data(),
                  service.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    address_ = address.data();
    port_ = service.data();
}

bool Listener::is_loopback() const { return is_loopback_address(address_); }

std::string Listener::url() const {
    return fmt::format("http://{}:{}", address_.find(':') != std::string::npos ? "[" + address_ + "]" : address_,
                       port_);
}

void Listener::listen() const {
    if (::listen(descriptor_.get(), SOMAXCONN) != 0)
        fail("cannot listen on {} port {}: {}; choose another --port", host_, port_, last_system_error());
}

FileDescriptor Listener::accept() const {
    FileDescriptor client(::accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    // With no descriptors left the client stays queued, and the caller would spin.
    if (client.get() < 0 && (errno == EMFILE || errno == ENFILE)) std::this_thread::sleep_for(20ms);
    return client;
}

bool is_ip_address(const std::string& text) {
    in6_addr address{};
    return ::inet_pton(AF_INET, text.c_str(), &address) == 1 || ::inet_pton(AF_INET6, text.c_str(), &address) == 1;
}

bool is_loopback_address(const std::string& text) {
    return text == "::1" || (text.starts_with("127.") && is_ip_address(text));
}

}  // namespace quern::server
