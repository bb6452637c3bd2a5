#pragma once

#include <span>
#include <string>
#include <string_view>

namespace quern {

/// Streamed text that a parser has not yet used. No answer depends on how the text was cut into pieces: where more
/// could change it, it is `Maybe`, and nothing is used.
class UnreadText {
public:
    enum class Found { No, Maybe, Yes };
    struct Match {
        Found found = Found::No;
        size_t which = 0;
    };

    void append(std::string_view text);
    /// No more will come.
    void close() { is_closed_ = true; }
    bool is_closed() const { return is_closed_; }

    std::string_view view() const { return std::string_view(text_).substr(start_); }
    std::string take(size_t bytes);
    /// False if nothing else is there yet.
    bool skip_spaces();

    /// Whether one of the markers comes next, exactly, after `offset` bytes.
    Match starts_with(std::span<const std::string> markers, size_t offset = 0) const;
    /// Takes the longest of the markers that comes next. Whitespace may come before it, and that in it matches any
    /// amount; but what it ends with is left. `kCallId` matches any name.
    Match take_loosely(std::span<const std::string> markers);
    /// How much comes before the first place at which a marker is, or may be.
    size_t before(std::span<const std::string> markers) const;

private:
    std::string text_;
    size_t start_ = 0;
    bool is_closed_ = false;
};

/// Those of a tool's name, or of a call's id.
bool is_name_character(char c);

}  // namespace quern
