#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/marked_text.h"
#include "jinja/budget.h"
#include "jinja/unicode.h"

namespace quern::jinja {

enum class Source : char { Template, Input };

/// A string in which every byte remembers its source. Offsets are in bytes. Work on it is charged to its budget.
class Text {
public:
    static constexpr size_t kNowhere = std::string_view::npos;

    class Iterator {
    public:
        Iterator(const Text& text, size_t offset) : text_(&text), offset_(offset) {}
        Character operator*() const { return character_at(text_->view(), offset_); }
        void operator++() { offset_ = text_->at(offset_).end; }
        bool operator==(const Iterator&) const = default;

    private:
        const Text* text_;
        size_t offset_;
    };

    explicit Text(Budget& budget, std::string_view bytes = {}, Source source = Source::Template);
    Text(Text&&) noexcept = default;
    Text& operator=(Text&&) noexcept = default;
    ~Text();

    Budget& budget() const { return *bytes_.get_allocator().budget; }
    std::string_view view() const { return bytes_; }
    size_t size() const { return bytes_.size(); }
    bool empty() const { return bytes_.empty(); }
    Source source_at(size_t offset) const { return static_cast<Source>(sources_[offset]); }

    /// Python's `Markup`, the result of the `safe` and `escape` filters: plain text added to it with `+` is escaped.
    bool is_markup() const { return markup_; }
    void set_markup(bool markup) { markup_ = markup; }

    /// In code points.
    size_t length() const;
    /// Where code point `index` starts, or the size if it is past the end.
    size_t offset_of(size_t index) const;
    Character at(size_t begin) const;
    Character before(size_t end) const;
    Iterator begin() const { return {*this, 0}; }
    Iterator end() const { return {*this, size()}; }

    /// The first or last occurrence inside [begin, end), or `kNowhere`.
    size_t find(std::string_view needle, size_t begin = 0, size_t end = kNowhere) const;
    size_t find_last(std::string_view needle, size_t begin, size_t end) const;

    Text slice(size_t begin, size_t end) const;
    Text copy() const { return slice(0, size()); }
    /// Empty, and markup if this is.
    Text blank() const { return slice(0, 0); }

    void reserve(size_t bytes);
    void append(std::string_view bytes, Source source = Source::Template);
    void append(const Text& other) { append(other, 0, other.size()); }
    void append(const Text& other, size_t begin, size_t end);
    void append(const Text& other, const Character& character) { append(other, character.begin, character.end); }

    MarkedText marked() const;

private:
    using Bytes = std::basic_string<char, std::char_traits<char>, Metered<char>>;

    void append_bytes(std::string_view bytes);

    Bytes bytes_;
    Bytes sources_;  // one Source for each byte
    mutable std::optional<size_t> length_;
    bool markup_ = false;
};

}  // namespace quern::jinja
