#include "chat/loose_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json.h"

namespace quern {

namespace {

/// From after its opening quote, to after its closing one. Only Python's own escapes need a change.
std::string take_string(std::string_view& text, char quote) {
    std::string json = "\"";
    while (!text.empty()) {
        const size_t length = text.front() == '\\' ? 2 : 1;
        const std::string_view unit = text.substr(0, length);
        text.remove_prefix(unit.size());
        if (unit.front() == quote) return json + '"';
        json += unit == "\\'" ? "'" : unit == "\\x" ? "\\u00" : unit == "\"" ? "\\\"" : unit;
    }
    return json;
}

std::string take_word(std::string_view& text) {
    const size_t end = std::min(text.find_first_of(",:[]{}"), text.size());
    const std::string_view word = trimmed(text.substr(0, end));
    text.remove_prefix(end);
    if (text.starts_with(':')) return '"' + json_escaped(word) + '"';
    return std::string(word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word);
}

}  // namespace

std::string json_escaped(std::string_view text) {
    constexpr std::string_view kSpecial = "\"\\\n\r\t";
    constexpr std::string_view kLetters = "\"\\nrt";
    std::string escaped;
    for (const char c : text) {
        if (const size_t special = kSpecial.find(c); special != std::string_view::npos) {
            escaped += {'\\', kLetters[special]};
        } else {
            escaped += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", c + 0) : std::string(1, c);
        }
    }
    return escaped;
}

bool is_json(std::string_view text) {
    try {
        parse_json(text, "");
        return true;
    } catch (const Error&) {
        return false;
    }
}

std::optional<std::string> to_strict_json(std::string_view text, std::string_view quote) {
    std::string json;
    std::string open;  // brackets
    for (text = trimmed(text); !text.empty();) {
        const char next = text.front();
        const bool awaits_key = !quote.empty() && open.ends_with('{') && (json.back() == '{' || json.back() == ',');
        if (awaits_key && next != '}' && !text.starts_with(quote)) {
            const std::string_view key = text.substr(0, text.find(':'));
            json += '"' + json_escaped(trimmed(key)) + '"';
            text.remove_prefix(key.size());
        } else if (!quote.empty() && text.starts_with(quote)) {
            const size_t end = text.find(quote, quote.size());
            if (end == std::string_view::npos) return std::nullopt;
            json += '"' + json_escaped(text.substr(quote.size(), end - quote.size())) + '"';
            text.remove_prefix(end + quote.size());
        } else if (quote.empty() && (next == '"' || next == '\'')) {
            text.remove_prefix(1);
            json += take_string(text, next);
        } else if (std::string_view(",:[]{} \t\r\n").find(next) != std::string_view::npos) {
            if (next == '{' || next == '[') open += next;
            if ((next == '}' || next == ']') && !open.empty()) open.pop_back();
            json += next;
            text.remove_prefix(1);
        } else {
            json += take_word(text);
        }
    }
    return is_json(json) ? std::optional(std::move(json)) : std::nullopt;
}

}  // namespace quern
