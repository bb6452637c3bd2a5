#pragma once

#include <string>
#include <string_view>

namespace quern {

constexpr std::string_view kAsciiSpaces = " \t\r\n";

inline std::string ascii_lower(std::string_view text) {
    std::string lower(text);
    for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    return lower;
}

inline std::string ascii_upper(std::string_view text) {
    std::string upper(text);
    for (char& c : upper) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    return upper;
}

/// Without spaces, tabs and line ends on either side.
inline std::string_view trimmed(std::string_view text) {
    const size_t first = text.find_first_not_of(kAsciiSpaces);
    return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kAsciiSpaces) + 1 - first);
}

}  // namespace quern
