#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <map>
#include <thread>

#include "base/ascii.h"
#include "hub/names.h"

namespace quern::hub {

namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxFruitlessAttempts = 5;
constexpr int kMaxAttempts = 100;
constexpr size_t kLargestPage = size_t{64} << 20;
constexpr long kReceiveBufferBytes = 512 << 10;

class Url {
public:
    explicit Url(const std::string& text) { follow(text); }

    /// Moves to an address that may be relative to this one.
    void follow(const std::string& reference) {
        if (curl_url_set(url_.get(), CURLUPART_URL, reference.c_str(), 0) != CURLUE_OK) {
            fail("{} is not a valid address; check HF_ENDPOINT", quote(reference));
        }
    }

    std::string text() const { return part(CURLUPART_URL); }
    std::string host() const { return part(CURLUPART_HOST); }
    bool is_secure() const { return part(CURLUPART_SCHEME) == "https"; }
    std::string origin() const {
        return ascii_upper(
            fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), host(), part(CURLUPART_PORT, CURLU_DEFAULT_PORT)));
    }

private:
    std::string part(CURLUPart which, unsigned flags = 0) const {
        char* text = nullptr;
        curl_url_get(url_.get(), which, &text, flags);
        const std::unique_ptr<char, void (*)(void*)> owned(text, curl_free);
        return text != nullptr ? text : "";
    }

    std::unique_ptr<CURLU, void (*)(CURLU*)> url_{curl_url(), curl_url_cleanup};
};

CURL* open_curl() {
    static const bool ready = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    CURL* curl = ready ? curl_easy_init() : nullptr;
    if (curl == nullptr) fail("libcurl does not start; check its installation");
    return curl;
}

void apply_settings(CURL* curl, const NetworkSettings& settings) {
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quern");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{settings.timeout_seconds});
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{settings.timeout_seconds});
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, settings.no_proxy.c_str());
    if (!settings.certificates.empty()) {
        curl_blob pem{const_cast<char*>(settings.certificates.data()), settings.certificates.size(), CURL_BLOB_COPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &pem);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &pem);
    }
    if (!settings.certificate_folder.empty()) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings.certificate_folder.c_str());
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, settings.certificate_folder.c_str());
    }
}

/// From a header such as `<URL>; rel="prev", <URL>; rel="next"`.
std::optional<std::string> next_link(std::string_view header) {
    const size_t relation = std::min(header.find("rel=\"next\""), header.find("rel=next"));
    if (relation == std::string_view::npos) return std::nullopt;
    const size_t open = header.rfind('<', relation);
    const size_t close = header.rfind('>', relation);
    if (close == std::string_view::npos || open > close) return std::nullopt;
    return std::string(header.substr(open + 1, close - open - 1));
}

/// From a header such as "bytes 100-199/200".
std::optional<uint64_t> range_start(std::string_view header) {
    constexpr std::string_view kUnit = "bytes ";
    uint64_t start = 0;
    if (!header.starts_with(kUnit)) return std::nullopt;
    const auto parsed = std::from_chars(header.data() + kUnit.size(), header.data() + header.size(), start);
    return parsed.ec == std::errc() ? std::optional(start) : std::nullopt;
}

}  // namespace

/// One request and its answer.
struct HttpClient::Exchange {
    Exchange(const std::string& address, std::string_view what) : url(address), what(what) {}

    Url url;
    std::string_view what;
    std::string range;                               // such as "100-"; empty for everything
    std::function<bool(std::string_view)> on_bytes;  // takes a successful answer's body; false hangs up

    int status = 0;
    std::map<std::string, std::string> headers;  // by upper-case name
    bool hung_up = false;
    std::exception_ptr thrown;  // exceptions must not unwind through libcurl

    bool succeeded() const { return status == 200 || status == 206; }
    bool is_redirect() const { return status / 100 == 3 && headers.contains("LOCATION"); }

    void move_to(const std::string& reference) {
        const bool was_secure = url.is_secure();
        url.follow(reference);
        if (!url.is_secure() && (was_secure || !url.text().starts_with("http://"))) {
            fail("cannot download {}: the server points to {}, which is not https; check HF_ENDPOINT", what,
                 quote(url.text()));
        }
    }

    static size_t take_header(char* data, size_t /*one*/, size_t size, void* self) {
        auto& exchange = *static_cast<Exchange*>(self);
        std::string_view line(data, size);
        line = line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
        if (line.starts_with("HTTP/")) {
            exchange.headers.clear();
            line.remove_prefix(line.find(' ') + 1);
            std::from_chars(line.data(), line.data() + line.size(), exchange.status);
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            const size_t value = std::min(line.find_first_not_of(" \t", colon + 1), line.size());
            exchange.headers[ascii_upper(line.substr(0, colon))] = line.substr(value);
        }
        return size;
    }

    static size_t take_body(char* data, size_t /*one*/, size_t size, void* self) {
        auto& exchange = *static_cast<Exchange*>(self);
        try {
            exchange.hung_up = !exchange.succeeded() || !exchange.on_bytes({data, size});
        } catch (...) {
            exchange.thrown = std::current_exception();
        }
        return exchange.hung_up || exchange.thrown ? 0 : size;
    }
};

HttpClient::HttpClient(NetworkSettings settings, std::chrono::milliseconds retry_delay)
    : settings_(std::move(settings)), retry_delay_(retry_delay), curl_(open_curl(), curl_easy_cleanup) {}

HttpClient::Setback HttpClient::send(Exchange& exchange) {
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
    if (!settings_.token.empty() && exchange.url.origin() == Url(settings_.endpoint).origin()) {
        headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings_.token).c_str()));
    }
    const std::string& proxy = exchange.url.is_secure() ? settings_.https_proxy : settings_.http_proxy;
    std::array<char, CURL_ERROR_SIZE> detail{};

    CURL* curl = curl_.get();
    apply_settings(curl, settings_);
    curl_easy_setopt(curl, CURLOPT_URL, exchange.url.text().c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    if (!exchange.range.empty()) curl_easy_setopt(curl, CURLOPT_RANGE, exchange.range.c_str());
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Exchange::take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Exchange::take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
    exchange.hung_up = false;
    const CURLcode result = curl_easy_perform(curl);
    curl_easy_reset(curl);  // drops the pointers to this frame

    if (exchange.thrown) std::rethrow_exception(exchange.thrown);
    if (result == CURLE_OK || exchange.hung_up) return std::nullopt;
    std::string cause = detail[0] != '\0' && is_printable(detail.data()) ? detail.data() : curl_easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
        fail("cannot download {}: {} is not trusted ({}); set SSL_CERT_FILE to a bundle that holds its authority",
             exchange.what, exchange.url.host(), cause);
    }
    return cause;
}

HttpClient::Setback HttpClient::send_following_redirects(Exchange& exchange) {
    for (int redirects = 0;; ++redirects) {
        if (Setback setback = send(exchange)) return setback;
        if (!exchange.is_redirect() || redirects == kMaxRedirects) break;
        exchange.move_to(exchange.headers["LOCATION"]);
    }
    if (exchange.succeeded()) return std::nullopt;
    std::string cause = exchange.is_redirect()
                            ? "too many redirects"
                            : fmt::format("{} answers HTTP {}", exchange.url.host(), exchange.status);
    if (exchange.status == 408 || exchange.status == 429 || exchange.status >= 500) return cause;
    throw Refusal(fmt::format("cannot download {}: {}; check HF_ENDPOINT and the proxy settings", exchange.what, cause),
                  exchange.status, exchange.headers["X-ERROR-CODE"]);
}

void HttpClient::persist(std::string_view what, const uint64_t& position,
                         const std::function<Setback()>& attempt) const {
    int fruitless = 0;
    for (int attempts = 1;; ++attempts) {
        const uint64_t before = position;
        const Setback setback = attempt();
        if (!setback) return;
        fruitless = position > before ? 1 : fruitless + 1;
        if (fruitless == kMaxFruitlessAttempts || attempts == kMaxAttempts) {
            fail("cannot download {}: {}; check the network and proxy settings, then run again to resume", what,
                 *setback);
        }
        std::this_thread::sleep_for(retry_delay_ * (1 << (fruitless - 1)));
    }
}

HttpClient::Page HttpClient::get(const std::string& url, std::string_view what) {
    Page page;
    persist(what, 0, [&]() -> Setback {
        page = {};
        Exchange exchange(url, what);
        exchange.on_bytes = [&](std::string_view bytes) {
            page.body += bytes;
            if (page.body.size() > kLargestPage)
                fail("cannot download {}: the answer is too long; check HF_ENDPOINT", what);
            return true;
        };
        if (Setback setback = send_following_redirects(exchange)) return setback;
        if (const auto next = next_link(exchange.headers["LINK"])) {
            exchange.move_to(*next);
            page.next_url = exchange.url.text();
        }
        return std::nullopt;
    });
    return page;
}

void HttpClient::read(const std::string& url, uint64_t begin, uint64_t end, uint64_t size, std::string_view what,
                      const Sink& sink) {
    uint64_t next = begin;
    if (next == end) return;
    // Every attempt starts from `url`, because the signed address behind it expires.
    persist(what, next, [&]() -> Setback {
        Exchange exchange(url, what);
        if (end < size) {
            exchange.range = fmt::format("{}-{}", next, end - 1);
        } else if (next > 0) {
            exchange.range = fmt::format("{}-", next);
        }
        std::optional<uint64_t> offset;  // in the file, of the bytes now arriving
        exchange.on_bytes = [&](std::string_view bytes) {
            if (!offset) offset = exchange.status == 206 ? range_start(exchange.headers["CONTENT-RANGE"]) : 0;
            if (!offset || *offset > next) {
                fail("cannot download {}: the server sends another range than was asked for; check HF_ENDPOINT", what);
            }
            const std::string_view wanted = bytes.substr(std::min<uint64_t>(next - *offset, bytes.size()), end - next);
            *offset += bytes.size();
            next += wanted.size();
            if (!wanted.empty()) sink(wanted);
            return *offset <= end;
        };
        const Setback setback = send_following_redirects(exchange);
        if (next == end) return std::nullopt;
        return setback.value_or("the answer ends early");
    });
}

}  // namespace quern::hub
