#include "grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace quern::grammar {

namespace {

using Bounds = CharSet::Bounds;
using Shared = std::shared_ptr<const Bounds>;

constexpr char32_t kFirstWide = 0x80;
constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kAfterSurrogates = 0xE000;

Shared shared(Bounds bounds) { return bounds.empty() ? nullptr : std::make_shared<const Bounds>(std::move(bounds)); }

Shared combined(const Shared& a, const Shared& b, bool (*keeps)(bool, bool)) {
    if (!a) return keeps(false, true) ? b : nullptr;
    if (!b) return keeps(true, false) ? a : nullptr;
    if (a == b || *a == *b) return keeps(true, true) ? a : nullptr;

    const auto bound = [](const Bounds& bounds, size_t i) { return i < bounds.size() ? bounds[i] : ~char32_t{0}; };
    Bounds result;
    for (size_t i = 0, j = 0; i < a->size() || j < b->size();) {
        const char32_t at = std::min(bound(*a, i), bound(*b, j));
        i += bound(*a, i) == at;
        j += bound(*b, j) == at;
        if (keeps(i % 2, j % 2) != (result.size() % 2 == 1)) result.push_back(at);
    }
    return result == *a ? a : result == *b ? b : shared(std::move(result));
}

std::map<std::string_view, Bounds> scan_categories() {
    std::map<std::string_view, Bounds> categories;
    for (char32_t first = 0, end = 0; first <= CharSet::kLast; first = end) {
        const utf8proc_category_t category = utf8proc_category(first);
        while (end <= CharSet::kLast && utf8proc_category(end) == category) ++end;
        if (category == UTF8PROC_CATEGORY_CS) continue;
        Bounds& bounds = categories[utf8proc_category_string(first)];
        bounds.insert(bounds.end(), {first, end});
    }
    return categories;
}

}  // namespace

CharSet::CharSet(char32_t first, char32_t last) {
    if (first < kFirstWide && first <= last)
        ascii_ = (~Ascii() >> (kFirstWide - 1 - std::min<char32_t>(last, kFirstWide - 1) + first)) << first;
    Bounds wide;
    const auto add = [&](char32_t from, char32_t end) {
        if (from < end) wide.insert(wide.end(), {from, end});
    };
    const char32_t end = std::min(last, kLast) + 1;
    add(std::max(first, kFirstWide), std::min(end, kFirstSurrogate));
    add(std::max(first, kAfterSurrogates), end);
    wide_ = shared(std::move(wide));
}

CharSet CharSet::of(std::string_view ascii) {
    CharSet set;
    for (const char c : ascii) set.ascii_.set(c);
    return set;
}

CharSet CharSet::category(std::string_view name) {
    static const std::map<std::string_view, CharSet> categories = [] {
        std::map<std::string_view, CharSet> sets;
        for (const auto& [category, bounds] : scan_categories()) {
            CharSet set = CharSet({}, shared(bounds)) & CharSet(kFirstWide, kLast);
            for (char32_t code = 0; code < kFirstWide; ++code)
                set.ascii_[code] = utf8proc_category_string(code) == category;
            sets[category] = set;
            sets[category.substr(0, 1)] = sets[category.substr(0, 1)] | set;
        }
        return sets;
    }();
    const auto found = categories.find(name);
    return found == categories.end() ? CharSet() : found->second;
}

CharSet CharSet::operator|(const CharSet& other) const {
    return {ascii_ | other.ascii_, combined(wide_, other.wide_, [](bool a, bool b) { return a || b; })};
}

CharSet CharSet::operator&(const CharSet& other) const {
    return {ascii_ & other.ascii_, combined(wide_, other.wide_, [](bool a, bool b) { return a && b; })};
}

CharSet CharSet::operator-(const CharSet& other) const {
    return {ascii_ & ~other.ascii_, combined(wide_, other.wide_, [](bool a, bool b) { return a && !b; })};
}

bool CharSet::contains(char32_t code) const {
    if (code < kFirstWide) return ascii_[code];
    return wide_ && (std::upper_bound(wide_->begin(), wide_->end(), code) - wide_->begin()) % 2 == 1;
}

Bounds CharSet::bounds() const {
    Bounds bounds;
    for (char32_t code = 0; code <= kFirstWide; ++code)
        if (contains(code) != (bounds.size() % 2 == 1)) bounds.push_back(code);
    if (wide_) bounds.insert(bounds.end(), wide_->begin() + (wide_->front() == kFirstWide), wide_->end());
    return bounds;
}

std::u32string code_points(std::string_view text) {
    std::u32string codes;
    for (size_t position = 0; position < text.size();) {
        const tokenizer::Character character = tokenizer::character_at(text, position);
        if (!character.valid()) fail("{} is not valid UTF-8; correct it", quote(text));
        codes.push_back(character.code);
        position += character.size;
    }
    return codes;
}

std::u32string widened(std::string_view bytes) {
    std::u32string codes;
    for (const char byte : bytes) codes.push_back(static_cast<unsigned char>(byte));
    return codes;
}

}  // namespace quern::grammar
