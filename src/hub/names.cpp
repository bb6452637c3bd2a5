#include "hub/names.h"

#include <fmt/core.h>

#include <algorithm>

namespace quern::hub {

namespace {

bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.';
}

// The hub forbids "--", which is what lets the cache use it in place of the slash.
bool is_name_part(std::string_view part) {
    constexpr size_t kLongest = 96;
    constexpr std::string_view kInnerOnly = "-.";
    return !part.empty() && part.size() <= kLongest && std::ranges::all_of(part, is_name_character) &&
           kInnerOnly.find(part.front()) == std::string_view::npos &&
           kInnerOnly.find(part.back()) == std::string_view::npos && part.find("--") == std::string_view::npos &&
           part.find("..") == std::string_view::npos;
}

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view model) {
    HubName name;
    for (const std::string_view host : {"hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"}) {
        if (!name.names_the_hub && model.starts_with(host)) {
            model.remove_prefix(host.size());
            name.names_the_hub = true;
        }
    }
    if (const size_t colon = model.find(':'); colon != std::string_view::npos) {
        name.quant = model.substr(colon + 1);
        if (name.quant.empty()) return std::nullopt;
        model = model.substr(0, colon);
    }
    const size_t slash = model.find('/');
    if (slash == std::string_view::npos) return std::nullopt;
    if (!is_name_part(model.substr(0, slash)) || !is_name_part(model.substr(slash + 1))) return std::nullopt;
    name.repo = model;
    return name;
}

bool is_hash(std::string_view text, size_t digits) {
    return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_contained_path(std::string_view path) {
    const std::string enclosed = fmt::format("/{}/", path);
    const auto holds = [&](std::string_view piece) { return enclosed.find(piece) != std::string::npos; };
    return !holds("//") && !holds("/./") && !holds("/../") && path.find('\0') == std::string_view::npos;
}

bool is_printable(std::string_view text) {
    return std::ranges::none_of(text, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; });
}

std::string escape_url_path(std::string_view path) {
    std::string escaped;
    for (const char c : path) {
        if (is_name_character(c) || c == '/') {
            escaped += c;
        } else {
            escaped += fmt::format("%{:02X}", static_cast<unsigned char>(c));
        }
    }
    return escaped;
}

}  // namespace quern::hub
