#include "jinja/text.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace quern::jinja {

namespace {

constexpr size_t kBytesCountedPerStep = 16;

}  // namespace

Text::Text(Budget& budget, std::string_view bytes, Source source) : bytes_(budget), sources_(budget) {
    append(bytes, source);
}

Text::~Text() = default;

size_t Text::length() const {
    if (!length_) {
        budget().step(size() / kBytesCountedPerStep);
        size_t count = 0;
        for (size_t offset = 0; offset < size(); offset = character_at(view(), offset).end) ++count;
        length_ = count;
    }
    return *length_;
}

size_t Text::offset_of(size_t index) const {
    if (index >= length()) return size();
    if (length() == size()) return index;
    size_t offset = 0;
    for (size_t passed = 0; passed < index; ++passed) offset = character_at(view(), offset).end;
    budget().step(offset / kBytesCountedPerStep);
    return offset;
}

Character Text::at(size_t begin) const {
    budget().step();
    return character_at(view(), begin);
}

Character Text::before(size_t end) const {
    budget().step();
    return character_before(view(), end);
}

size_t Text::find(std::string_view needle, size_t begin, size_t end) const {
    end = std::min(end, size());
    if (begin > end || needle.size() > end - begin) return kNowhere;
    if (needle.empty()) return begin;
    // Unlike string_view::find, memmem takes linear time on any input.
    const auto* hit = static_cast<const char*>(::memmem(&bytes_[begin], end - begin, needle.data(), needle.size()));
    const size_t found = hit == nullptr ? kNowhere : hit - bytes_.data();
    budget().step(1 + (std::min(found, end) - begin + needle.size()) / kBytesCountedPerStep);
    return found;
}

size_t Text::find_last(std::string_view needle, size_t begin, size_t end) const {
    for (; end >= begin + needle.size(); --end) {
        budget().scan(needle.size());
        if (view().substr(0, end).ends_with(needle)) return end - needle.size();
    }
    return kNowhere;
}

Text Text::slice(size_t begin, size_t end) const {
    Text part(budget());
    part.append(*this, begin, end);
    part.markup_ = markup_;
    return part;
}

void Text::reserve(size_t bytes) {
    budget().check_text_bytes(bytes);
    bytes_.reserve(bytes);
    sources_.reserve(bytes);
}

void Text::append_bytes(std::string_view bytes) {
    budget().check_text_bytes(size() + bytes.size());
    budget().scan(bytes.size());
    bytes_.append(bytes);
    length_.reset();
}

void Text::append(std::string_view bytes, Source source) {
    if (bytes.empty()) return;
    append_bytes(bytes);
    sources_.append(bytes.size(), static_cast<char>(source));
}

void Text::append(const Text& other, size_t begin, size_t end) {
    append_bytes(other.view().substr(begin, end - begin));
    sources_.append(other.sources_, begin, end - begin);
}

MarkedText Text::marked() const {
    MarkedText result{std::string(view()), {}};
    for (size_t end = 0; end < size();) {
        const size_t begin = sources_.find(static_cast<char>(Source::Input), end);
        if (begin == kNowhere) break;
        end = std::min(sources_.find(static_cast<char>(Source::Template), begin), size());
        if (result.from_input.size() == budget().limits().items) {
            fail("the output passes the limit of {} separate pieces of input", budget().limits().items);
        }
        result.from_input.push_back({begin, end});
    }
    return result;
}

}  // namespace quern::jinja
