#include "server/guard.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "server/http_error.h"

namespace quern::server {

namespace {

/// The name or address in NAME[:PORT] or [ADDRESS][:PORT]. Anything else comes back whole, and matches nothing.
std::string without_port(std::string_view authority) {
    const size_t colon = authority.find_last_not_of("0123456789");
    if (colon != std::string_view::npos && authority[colon] == ':' && !is_ip_address(std::string(authority)))
        authority = authority.substr(0, colon);
    if (authority.starts_with('[') && authority.ends_with(']')) authority = authority.substr(1, authority.size() - 2);
    return ascii_lower(authority);
}

bool is_local(const std::string& host) { return host == "localhost" || is_loopback_address(host); }

bool allows(const std::vector<std::string>& allowed, const std::string& name) {
    return std::ranges::any_of(allowed, [&](const std::string& item) { return item == "*" || item == name; });
}

}  // namespace

Guard::Guard(Access access, const Listener& listener)
    : access_(std::move(access)), is_loopback_(listener.is_loopback()) {
    access_.hosts.push_back(listener.host());
    if (std::array<char, 256> name{}; !is_loopback_ && ::gethostname(name.data(), name.size() - 1) == 0)
        access_.hosts.emplace_back(name.data());
    for (std::string& host : access_.hosts) host = without_port(host);
    for (std::string& origin : access_.origins)
        origin = ascii_lower(origin.substr(0, origin.find_last_not_of('/') + 1));
}

void Guard::check_source(const HttpRequest& request) const {
    // Browsers always send a Host.
    const std::string authority = ascii_lower(request.header("host").value_or("localhost"));
    const std::string host = without_port(authority);
    // An address cannot be pointed elsewhere as a name can. Behind NAT, the server does not know its own.
    const bool is_own_address = host == "0.0.0.0" || (!is_loopback_ && is_ip_address(host));
    if (!is_local(host) && !is_own_address && !allows(access_.hosts, host))
        throw HttpError(403, fmt::format("the Host {} is not this server's; allow it with --allow-host", quote(host)));

    const std::optional<std::string> header = request.header("origin");
    if (!header) return;
    const std::string origin = ascii_lower(*header);
    for (const std::string_view scheme : {"http://", "https://"}) {
        if (!origin.starts_with(scheme)) continue;
        const std::string site = origin.substr(scheme.size());
        if (site == authority || is_local(without_port(site))) return;
    }
    if (!allows(access_.origins, origin))
        throw HttpError(403,
                        fmt::format("the Origin {} is another site's; allow it with --allow-origin", quote(origin)));
}

void Guard::check_key(const HttpRequest& request) const {
    if (access_.api_keys.empty()) return;
    std::vector<std::string> offered{request.header("x-api-key").value_or("")};
    constexpr std::string_view kScheme = "bearer ";
    if (const std::string text = request.header("authorization").value_or(""); ascii_lower(text).starts_with(kScheme))
        offered.emplace_back(trimmed(text.substr(kScheme.size())));
    for (const std::string& key : access_.api_keys) {
        for (const std::string& offer : offered) {
            if (offer.size() == key.size() && CRYPTO_memcmp(offer.data(), key.data(), key.size()) == 0) return;
        }
    }
    throw HttpError(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'X-Api-Key: KEY'");
}

}  // namespace quern::server
