#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/files.h"
#include "server/bell.h"

namespace quern::server {

using Clock = std::chrono::steady_clock;

/// A client's TCP connection. Every wait has a deadline.
class Socket {
public:
    explicit Socket(FileDescriptor descriptor);

    enum class Arrival { Bytes, End, Timeout, Interrupted };
    /// Appends what has arrived, waiting for it if need be. Bytes that are already there win over the bell.
    Arrival receive(std::string& bytes, Clock::time_point deadline, const Bell* interruption = nullptr);
    /// Throws Disconnected if the client has gone, or takes nothing for as long as `patience`.
    void send(std::string_view bytes, Clock::duration patience);
    /// Until the bell rings or the deadline passes. Throws Disconnected as soon as the client hangs up.
    void wait_for(const Bell& bell, Clock::time_point deadline) const;
    /// Closing with input unread would reset the connection, and the client might lose the reply. This ends the output,
    /// and drops input for a moment.
    void linger();

private:
    FileDescriptor descriptor_;
};

/// A bound port. It refuses connections until `listen`.
class Listener {
public:
    /// Port 0 takes any free one.
    Listener(const std::string& host, int port);

    const std::string& host() const { return host_; }
    bool is_loopback() const;
    std::string url() const;

    void listen() const;
    int descriptor() const { return descriptor_.get(); }
    /// A negative descriptor if nobody is waiting after all.
    FileDescriptor accept() const;
    void close() { descriptor_ = FileDescriptor(-1); }

private:
    std::string host_;
    std::string address_;  // in numbers
    std::string port_;
    FileDescriptor descriptor_{-1};
};

/// Whether the text is an IPv4 or IPv6 address, and then whether it is this machine's own.
bool is_ip_address(const std::string& text);
bool is_loopback_address(const std::string& text);

}  // namespace quern::server
