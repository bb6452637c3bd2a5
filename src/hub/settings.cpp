#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <set>

#include "base/ascii.h"
#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"
#include "hub/names.h"

namespace quern::hub {

namespace fs = std::filesystem;

namespace {

std::optional<std::string> first_set(const Environment& environment, std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (auto value = environment(name)) return value;
    }
    return std::nullopt;
}

// Services often run without HOME.
fs::path home_folder(const Environment& environment) {
    if (const auto home = environment("HOME")) return *home;
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 4096> text{};
    ::getpwuid_r(::geteuid(), &entry, text.data(), text.size(), &found);
    if (found == nullptr) fail("there is no home folder to keep models in; set HF_HOME or HOME");
    return entry.pw_dir;
}

std::optional<fs::path> path_setting(const Environment& environment, std::initializer_list<const char*> names) {
    const auto value = first_set(environment, names);
    if (!value) return std::nullopt;
    if (*value == "~" || value->starts_with("~/")) return home_folder(environment).concat(value->substr(1));
    return *value;
}

fs::path hub_home(const Environment& environment) {
    if (auto home = path_setting(environment, {"HF_HOME"})) return *home;
    if (auto cache = path_setting(environment, {"XDG_CACHE_HOME"})) return *cache / "huggingface";
    return home_folder(environment) / ".cache/huggingface";
}

std::string read_token(const Environment& environment) {
    std::optional<std::string> token = first_set(environment, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    if (!token) {
        const auto chosen = path_setting(environment, {"HF_TOKEN_PATH"});
        const fs::path file = chosen ? *chosen : hub_home(environment) / "token";
        // In a shared HF_HOME the file may be another user's.
        if (::access(file.c_str(), R_OK) != 0) return {};
        token = without_byte_order_mark(read_file(file), file.string());
    }
    const std::string_view bare = trimmed(*token);
    if (!is_printable(bare)) fail("the hub token holds a control character; set HF_TOKEN to the token alone");
    return std::string(bare);
}

int parse_timeout(const std::string& text) {
    constexpr int kDay = 24 * 60 * 60;
    int seconds = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), seconds);
    if (problem != std::errc() || end != text.data() + text.size() || seconds <= 0) {
        fail("HF_HUB_DOWNLOAD_TIMEOUT is {}; set it to a whole number of seconds above zero", quote(text));
    }
    return std::min(seconds, kDay);
}

// Each tool reads its own variable, so a machine may have several set. All of them are trusted.
void read_certificates(const Environment& environment, NetworkSettings& settings) {
    settings.certificate_folder = environment("SSL_CERT_DIR").value_or("");
    std::set<std::string> seen;
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
        const auto path = environment(variable);
        if (!path || !seen.insert(*path).second) continue;
        if (::access(path->c_str(), R_OK) != 0) {
            fail("{} names {}, which cannot be read; correct or unset it", variable, quote(*path));
        }
        if (fs::is_directory(*path)) {
            settings.certificate_folder += (settings.certificate_folder.empty() ? "" : ":") + *path;
        } else {
            settings.certificates += read_file(*path) + "\n";
        }
    }
}

}  // namespace

fs::path cache_folder(const Environment& environment) {
    if (auto folder = path_setting(environment, {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})) return *folder;
    return hub_home(environment) / "hub";
}

std::optional<std::string> offline_variable(const Environment& environment) {
    for (const char* variable : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
        if (const auto value = environment(variable)) {
            const std::string word = ascii_upper(*value);
            if (word == "1" || word == "ON" || word == "YES" || word == "TRUE") return variable;
            break;
        }
    }
    return std::nullopt;
}

NetworkSettings read_network_settings(const Environment& environment) {
    NetworkSettings settings;
    settings.endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
    settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
    if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
        fail("HF_ENDPOINT is {}; set it to an address that starts with https:// or http://", quote(settings.endpoint));
    }
    settings.token = read_token(environment);
    settings.http_proxy = first_set(environment, {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}).value_or("");
    settings.https_proxy =
        first_set(environment, {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}).value_or("");
    settings.no_proxy = first_set(environment, {"no_proxy", "NO_PROXY"}).value_or("");
    if (const auto timeout = environment("HF_HUB_DOWNLOAD_TIMEOUT")) settings.timeout_seconds = parse_timeout(*timeout);
    read_certificates(environment, settings);
    return settings;
}

}  // namespace quern::hub
