#include "jinja/strings.h"

#include <algorithm>

#include "base/error.h"

namespace quern::jinja {

namespace {

/// The part of a text not yet consumed, which shrinks from one chosen end.
struct Remainder {
    const Text& text;
    size_t begin = 0;
    size_t end = text.size();

    bool empty() const { return begin == end; }
    Text slice() const { return text.slice(begin, end); }

    template <class Predicate>
    void drop_while(Side side, Predicate matches) {
        while (side != Side::Right && !empty()) {
            const Character first = text.at(begin);
            if (!matches(first)) break;
            begin = first.end;
        }
        while (side != Side::Left && !empty()) {
            const Character last = text.before(end);
            if (!matches(last)) break;
            end = last.begin;
        }
    }

    void drop_space(Side side) {
        drop_while(side, [](const Character& character) { return is_space(character.code); });
    }

    Text take_word(Side side) {
        const Remainder whole = *this;
        drop_while(side, [](const Character& character) { return !is_space(character.code); });
        return side == Side::Left ? text.slice(whole.begin, begin) : text.slice(end, whole.end);
    }
};

List split_at_space(const Text& text, int64_t limit, Side side) {
    List parts(text.budget());
    Remainder rest{text};
    for (rest.drop_space(side); !rest.empty() && limit != 0; rest.drop_space(side), --limit) {
        parts.add(rest.take_word(side));
    }
    if (!rest.empty()) parts.add(rest.slice());
    return parts;
}

List split_at(const Text& text, std::string_view separator, int64_t limit, Side side) {
    if (separator.empty()) fail("cannot split at an empty separator");
    List parts(text.budget());
    Remainder rest{text};
    for (; limit != 0; --limit) {
        const size_t found =
            side == Side::Left ? text.find(separator, rest.begin) : text.find_last(separator, 0, rest.end);
        if (found == Text::kNowhere) break;
        if (side == Side::Left) {
            parts.add(text.slice(rest.begin, found));
            rest.begin = found + separator.size();
        } else {
            parts.add(text.slice(found + separator.size(), rest.end));
            rest.end = found;
        }
    }
    parts.add(rest.slice());
    return parts;
}

std::string lower_in_context(const Text& text, const Character& character, bool after_cased) {
    constexpr int32_t kCapitalSigma = 0x3A3;
    const bool is_final_sigma = character.code == kCapitalSigma && after_cased &&
                                (character.end == text.size() || !is_cased(text.at(character.end).code));
    return is_final_sigma ? "ς" : lower_case_of(character.code);
}

}  // namespace

Text strip(const Text& text, Side side, const Text* characters) {
    Remainder rest{text};
    rest.drop_while(side, [&](const Character& character) {
        if (characters == nullptr) return is_space(character.code);
        return characters->find(text.view().substr(character.begin, character.end - character.begin)) != Text::kNowhere;
    });
    return rest.slice();
}

List split(const Text& text, const Text* separator, int64_t limit, Side side) {
    List parts =
        separator == nullptr ? split_at_space(text, limit, side) : split_at(text, separator->view(), limit, side);
    if (side == Side::Left) return parts;
    List in_order(text.budget());
    for (size_t i = parts.size(); i-- > 0;) in_order.add(parts[i]);
    return in_order;
}

List split_lines(const Text& text, bool keep_ends) {
    List lines(text.budget());
    size_t begin = 0;
    for (const Character character : text) {
        if (character.begin < begin || !is_line_break(character.code)) continue;
        const size_t end = character.end + (text.view().substr(character.begin).starts_with("\r\n") ? 1 : 0);
        lines.add(text.slice(begin, keep_ends ? end : character.begin));
        begin = end;
    }
    if (begin < text.size()) lines.add(text.slice(begin, text.size()));
    return lines;
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
    Text result = text.blank();
    size_t copied = 0;
    for (size_t from = 0; limit != 0; --limit) {
        const size_t found = text.find(old.view(), from);
        if (found == Text::kNowhere) break;
        result.append(text, copied, found);
        result.append(replacement);
        copied = from = found + old.size();
        // The empty string is found once before each character and once at the end.
        if (old.empty()) from = found < text.size() ? text.at(found).end : found + 1;
    }
    result.append(text, copied, text.size());
    return result;
}

Text change_case(const Text& text, Case wanted) {
    Text result = text.blank();
    bool after_cased = false;
    for (const Character character : text) {
        const int32_t code = character.code;
        const Source source = text.source_at(character.begin);
        if (code == Character::kInvalid) {
            result.append(text, character);
        } else if (wanted == Case::Upper || (wanted == Case::Swapped && is_lower(code))) {
            result.append(upper_case_of(code), source);
        } else if ((wanted == Case::Title && !after_cased) || (wanted == Case::Capitalized && character.begin == 0)) {
            result.append(title_case_of(code), source);
        } else {
            result.append(lower_in_context(text, character, after_cased), source);
        }
        after_cased = is_cased(code);
    }
    return result;
}

bool all_cased_are(const Text& text, bool (*in_case)(int32_t)) {
    bool any = false;
    for (const Character character : text) {
        if (!is_cased(character.code)) continue;
        if (!in_case(character.code)) return false;
        any = true;
    }
    return any;
}

Text repeat(const Text& text, int64_t count) {
    Text result = text.blank();
    if (text.empty() || count <= 0) return result;
    size_t bytes = 0;
    text.budget().check_text_bytes(__builtin_mul_overflow(text.size(), count, &bytes) ? SIZE_MAX : bytes);
    for (int64_t i = 0; i < count; ++i) result.append(text);
    return result;
}

Text pad(const Text& text, int64_t width, Side side, const Text& fill) {
    if (fill.length() != 1) fail("the fill must be one character");
    const int64_t missing = std::max<int64_t>(width - static_cast<int64_t>(text.length()), 0);
    int64_t left = side == Side::Left ? missing : 0;
    // Python's `center` puts an odd character on the left only when the width is odd.
    if (side == Side::Both) left = missing / 2 + (missing & width & 1);
    Text result = text.blank();
    result.append(repeat(fill, left));
    result.append(text);
    result.append(repeat(fill, missing - left));
    return result;
}

Text escape_html(const Text& text) {
    if (text.is_markup()) return text.copy();
    Text result(text.budget());
    result.set_markup(true);
    for (const Character character : text) {
        const Source source = text.source_at(character.begin);
        switch (character.code) {
            case '&': result.append("&amp;", source); break;
            case '<': result.append("&lt;", source); break;
            case '>': result.append("&gt;", source); break;
            case '"': result.append("&#34;", source); break;
            case '\'': result.append("&#39;", source); break;
            default: result.append(text, character);
        }
    }
    return result;
}

}  // namespace quern::jinja
