#include "chat/unread_text.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "chat/reply_formats.h"

namespace quern {

namespace {

using Found = UnreadText::Found;

bool is_space(char c) { return kAsciiSpaces.find(c) != std::string_view::npos; }

/// Moves `at` past the marker.
Found match_loosely(std::string_view text, std::string_view marker, size_t& at) {
    const auto skip = [&](auto is_skipped) {
        while (at < text.size() && is_skipped(text[at])) ++at;
    };
    for (bool may_space = true; !marker.empty();) {
        if (is_space(marker.front())) {
            may_space = true;
            marker.remove_prefix(1);
            continue;
        }
        if (std::exchange(may_space, false)) skip(is_space);
        if (marker.starts_with(kCallId)) {
            skip(is_name_character);
            marker.remove_prefix(kCallId.size());
        }
        if (at == text.size()) return Found::Maybe;
        if (text[at++] != marker.front()) return Found::No;
        marker.remove_prefix(1);
    }
    return Found::Yes;
}

}  // namespace

bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
           c == '.' || c == ':' || c == '/';
}

void UnreadText::append(std::string_view text) { text_.erase(0, std::exchange(start_, 0)).append(text); }

std::string UnreadText::take(size_t bytes) {
    std::string taken(view().substr(0, bytes));
    start_ += taken.size();
    return taken;
}

bool UnreadText::skip_spaces() {
    start_ = std::min(text_.find_first_not_of(kAsciiSpaces, start_), text_.size());
    return !view().empty();
}

UnreadText::Match UnreadText::starts_with(std::span<const std::string> markers, size_t offset) const {
    const std::string_view text = view().substr(offset);
    Match match;
    for (size_t i = 0; i < markers.size(); ++i) {
        if (markers[i].empty()) continue;
        if (text.starts_with(markers[i])) return {Found::Yes, i};
        if (!is_closed_ && markers[i].starts_with(text)) match = {Found::Maybe, i};
    }
    return match;
}

UnreadText::Match UnreadText::take_loosely(std::span<const std::string> markers) {
    Match match;
    size_t longest = 0;
    for (size_t i = 0; i < markers.size(); ++i) {
        size_t length = 0;
        const Found found = match_loosely(view(), markers[i], length);
        if (found == Found::Maybe && !is_closed_) return {Found::Maybe, i};
        if (found != Found::Yes || (match.found == Found::Yes && length <= longest)) continue;
        match = {Found::Yes, i};
        longest = length;
    }
    start_ += longest;
    return match;
}

size_t UnreadText::before(std::span<const std::string> markers) const {
    size_t bytes = 0;
    while (bytes < view().size() && starts_with(markers, bytes).found == Found::No) ++bytes;
    return bytes;
}

}  // namespace quern
