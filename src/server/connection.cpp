// The only file that sees Boost.Beast, which is slow to compile.
#include "server/connection.h"

#include <poll.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>
#include <limits>

#include "base/ascii.h"
#include "server/http_error.h"

namespace quern::server {

namespace http = boost::beast::http;

namespace {

std::string_view view(boost::beast::string_view text) { return {text.data(), text.size()}; }

std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (size_t i = 0; i < text.size(); ++i) {
        uint8_t byte = 0;
        const char* digits = text.data() + i + 1;
        const bool is_escape =
            text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
        decoded += is_escape ? static_cast<char>(byte) : text[i];
        if (is_escape) i += 2;
    }
    return decoded;
}

/// Takes the text up to `separator` off the front.
std::string_view take_until(std::string_view& text, char separator) {
    const std::string_view part = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    return part;
}

void read_target(std::string_view target, HttpRequest& request) {
    request.path = percent_decoded(take_until(target, '?'));
    while (!target.empty()) {
        std::string_view pair = take_until(target, '&');
        const std::string name = percent_decoded(take_until(pair, '='));
        request.query[name] = percent_decoded(pair);
    }
}

bool has_rung(const Bell& bell) {
    pollfd watched{bell.descriptor(), POLLIN, 0};
    return ::poll(&watched, 1, 0) > 0;
}

}  // namespace

struct Connection::Parser : http::request_parser<http::string_body> {};

std::optional<std::string> HttpRequest::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? std::optional(found->second) : std::nullopt;
}

Connection::Connection(Socket socket, const HttpLimits& limits, const Bell& closing)
    : socket_(std::move(socket)), limits_(limits), closing_(closing) {}

Connection::~Connection() {
    if (status_ != 0 && !(parser_ && parser_->is_done())) socket_.linger();
}

void Connection::parse(bool whole) {
    parser_->eager(whole);
    while (!(whole ? parser_->is_done() : parser_->is_header_done())) {
        boost::beast::error_code error = http::error::need_more;
        if (!input_.empty()) input_.erase(0, parser_->put(boost::asio::buffer(input_), error));
        if (!error) continue;
        // Beast's own limit covers neither the line before a chunk nor trailers.
        if (error == http::error::header_limit ||
            (error == http::error::need_more && input_.size() > HttpLimits::kHeadBytes)) {
            throw HttpError(431, fmt::format("the headers are over {} bytes; send fewer", HttpLimits::kHeadBytes));
        }
        if (error == http::error::body_limit) return;
        if (error != http::error::need_more)
            throw HttpError(400, fmt::format("the request is not valid HTTP ({}); correct it", error.message()));
        const Socket::Arrival arrival = socket_.receive(input_, deadline_);
        if (arrival == Socket::Arrival::End) throw Disconnected();
        if (arrival != Socket::Arrival::Bytes)
            throw HttpError(408, "the request took too long to arrive; send it again");
    }
}

bool Connection::read_head(HttpRequest& request) {
    if (!is_open_) return false;
    status_ = 0;
    traffic_ = 0;
    is_head_only_ = false;
    extra_headers_.clear();
    if (input_.empty() && socket_.receive(input_, Clock::now() + limits_.timeout, &closing_) != Socket::Arrival::Bytes)
        return false;
    deadline_ = Clock::now() + limits_.timeout;
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(HttpLimits::kHeadBytes);
    parser_->body_limit(std::numeric_limits<uint64_t>::max());  // checked later, so that the error knows its route
    parse(/*whole=*/false);

    const auto& message = parser_->get();
    request.method = view(message.method_string());
    read_target(view(message.target()), request);
    for (const auto& field : message) {
        const auto [header, is_new] =
            request.headers.emplace(ascii_lower(view(field.name_string())), view(field.value()));
        if (!is_new) header->second.append(", ").append(view(field.value()));
    }
    is_head_only_ = request.method == "HEAD";
    speaks_http_1_1_ = message.version() >= 11;
    if (request.header("transfer-encoding") && !parser_->chunked())
        throw HttpError(400, "the Transfer-Encoding is not chunked; send the body as it is");
    return true;
}

void Connection::read_body(HttpRequest& request) {
    const auto refuse_size = [&] {
        throw HttpError(413,
                        fmt::format("the body is over {} bytes; send less, or raise --max-body", limits_.body_bytes));
    };
    if (parser_->content_length().value_or(0) > limits_.body_bytes) refuse_size();
    if (ascii_lower(request.header("content-encoding").value_or("identity")) != "identity")
        throw HttpError(415, "the body has a Content-Encoding; send it uncompressed");
    if (ascii_lower(request.header("expect").value_or("")) == "100-continue" && speaks_http_1_1_)
        socket_.send("HTTP/1.1 100 Continue\r\n\r\n", limits_.timeout);
    parser_->body_limit(limits_.body_bytes);
    parse(/*whole=*/true);
    if (!parser_->is_done()) refuse_size();
    request.body = std::move(parser_->get().body());
    traffic_ += request.body.size();
}

void Connection::add_header(std::string_view name, std::string_view value) {
    extra_headers_ += fmt::format("{}: {}\r\n", name, value);
}

std::string Connection::head(int status, std::string_view content_type) {
    status_ = status;
    is_open_ = parser_ && parser_->is_done() && parser_->keep_alive() && speaks_http_1_1_ && !has_rung(closing_);
    if (!content_type.empty()) add_header("Content-Type", content_type);
    if (!is_open_) add_header("Connection", "close");
    add_header("X-Content-Type-Options", "nosniff");
    return fmt::format("HTTP/1.1 {} {}\r\n{}\r\n", status, view(http::obsolete_reason(http::int_to_status(status))),
                       extra_headers_);
}

void Connection::reply(int status, std::string_view content_type, std::string_view body) {
    traffic_ += body.size();
    if (status != 204) add_header("Content-Length", std::to_string(body.size()));
    socket_.send(head(status, content_type).append(is_head_only_ ? "" : body), limits_.timeout);
}

void Connection::begin_stream(std::string_view content_type) {
    if (speaks_http_1_1_) add_header("Transfer-Encoding", "chunked");
    add_header("Cache-Control", "no-cache");
    add_header("X-Accel-Buffering", "no");  // or nginx holds the stream back
    is_streaming_ = true;
    socket_.send(head(200, content_type), limits_.timeout);
}

void Connection::send(std::string_view part) {
    QUERN_ASSERT(is_streaming_ && !part.empty());
    traffic_ += part.size();
    socket_.send(speaks_http_1_1_ ? fmt::format("{:x}\r\n{}\r\n", part.size(), part) : std::string(part),
                 limits_.timeout);
}

void Connection::end_stream() {
    is_streaming_ = false;
    if (speaks_http_1_1_) socket_.send("0\r\n\r\n", limits_.timeout);
}

}  // namespace quern::server
