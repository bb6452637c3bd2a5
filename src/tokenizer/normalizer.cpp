#include "tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tokenizer/marks.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

using Codes = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// The end of the stretch that can be normalized alone: nothing combines with an ASCII character after it. Nor does
// anything with U+11A7, which utf8proc would drop after a Hangul syllable.
size_t end_of_stretch(std::string_view text, size_t position) {
    while (position < text.size()) {
        const Character character = character_at(text, position);
        if (character.code < 0x80 || character.code == 0x11A7 || !character.valid()) break;
        position += character.size;
    }
    return position;
}

// utf8proc's all-in-one call orders combining marks in quadratic time, so the three phases are taken here.
std::string normalize(std::string_view text, UnicodeForm form, Codes& codes) {
    const bool compatible = form == UnicodeForm::Nfkc || form == UnicodeForm::Nfkd;
    const bool composed = form == UnicodeForm::Nfc || form == UnicodeForm::Nfkc;
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                                        (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
    codes.clear();
    for (size_t position = 0; position < text.size();) {
        const Character character = character_at(text, position);
        std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the most
        const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code),
                                                               parts.data(), parts.size(), options, nullptr);
        QUERN_ASSERT(count >= 0 && count <= std::ssize(parts));
        codes.insert(codes.end(), parts.begin(), parts.begin() + count);
        position += character.size;
    }
    for (auto marks = codes.begin(); marks != codes.end();) {
        marks = std::find_if(marks, codes.end(), combining_class);
        const auto end = std::find_if_not(marks, codes.end(), combining_class);
        if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
        marks = end;
    }
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));

    std::string result;
    for (const utf8proc_int32_t code : codes) append_utf8(result, code);
    return result;
}

size_t end_of_grapheme(std::string_view text, size_t position) {
    utf8proc_int32_t state = 0;
    Character last = character_at(text, position);
    for (position += last.size; position < text.size() && last.valid(); position += last.size) {
        const Character next = character_at(text, position);
        if (!next.valid() || utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(last.code),
                                                              static_cast<utf8proc_int32_t>(next.code), &state))
            break;
        last = next;
    }
    return position;
}

}  // namespace

/// Builds an edited copy of a text from replacements given left to right.
class Normalizer::Editor {
public:
    explicit Editor(const MarkedText& source) : source_(source) {}

    void replace(ByteRange range, std::string_view replacement) {
        // Bytes that stay as they were keep their own marks, so that marks spread no further than they must.
        while (range.begin < range.end && replacement.starts_with(source_.text[range.begin])) {
            ++range.begin;
            replacement.remove_prefix(1);
        }
        while (range.begin < range.end && replacement.ends_with(source_.text[range.end - 1])) {
            --range.end;
            replacement.remove_suffix(1);
        }
        append_slice(edited_, source_, {copied_, range.begin});
        if (!replacement.empty() && touches(source_.from_input, range)) {
            edited_.from_input.push_back({edited_.text.size(), edited_.text.size() + replacement.size()});
        }
        edited_.text += replacement;
        copied_ = range.end;
    }

    MarkedText finish() {
        append_slice(edited_, source_, {copied_, source_.text.size()});
        return std::move(edited_);
    }

private:
    const MarkedText& source_;
    MarkedText edited_;
    size_t copied_ = 0;
};

void Normalizer::unicode_form(UnicodeForm form) {
    steps_.emplace_back([form](std::string_view text, Editor& editor) {
        Codes codes;
        for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
            const Character first = character_at(text, begin);
            end = first.valid() ? end_of_stretch(text, begin + first.size) : begin + first.size;
            if (!first.valid() || end - begin == 1) continue;
            editor.replace({begin, end}, normalize(text.substr(begin, end - begin), form, codes));
        }
    });
}

void Normalizer::lowercase() {
    steps_.emplace_back([](std::string_view text, Editor& editor) {
        for (size_t position = 0; position < text.size();) {
            const Character character = character_at(text, position);
            if (character.valid()) {
                std::string lower;
                append_utf8(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(character.code)));
                if (character.code == U'İ') lower += "\u0307";  // the one letter that becomes two
                editor.replace({position, position + character.size}, lower);
            }
            position += character.size;
        }
    });
}

void Normalizer::strip(bool left, bool right) {
    steps_.emplace_back([left, right](std::string_view text, Editor& editor) {
        const size_t begin = left ? skip_spaces(text, 0) : 0;
        const size_t end = right ? skip_spaces_backward(text, text.size()) : text.size();
        editor.replace({0, begin}, "");
        editor.replace({std::max(begin, end), text.size()}, "");
    });
}

void Normalizer::prepend(std::string prefix) {
    steps_.emplace_back([prefix = std::move(prefix)](std::string_view text, Editor& editor) {
        if (!text.empty()) editor.replace({0, 0}, prefix);
    });
}

void Normalizer::replace(Pattern pattern, std::string replacement) {
    steps_.emplace_back(
        [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text, Editor& editor) {
            Matcher matcher(pattern);
            for (const ByteRange match : matcher.find_all(text)) editor.replace(match, replacement);
        });
}

void Normalizer::set_apart(Pattern pattern) {
    steps_.emplace_back([pattern = std::move(pattern)](std::string_view text, Editor& editor) {
        Matcher matcher(pattern);
        for (const ByteRange match : matcher.find_all(text)) {
            editor.replace({match.begin, match.begin}, " ");
            editor.replace({match.end, match.end}, " ");
        }
    });
}

// By the rule of the tokenizers library: a short grapheme is replaced whole, and any other character by character.
void Normalizer::map_characters(CharacterMap map) {
    steps_.emplace_back([map = std::move(map)](std::string_view text, Editor& editor) {
        constexpr size_t kLongestWhole = 5;
        const auto replaces = [&](size_t begin, size_t size) {
            const std::optional<std::string_view> replacement = map.find(text.substr(begin, size));
            if (replacement) editor.replace({begin, begin + size}, *replacement);
            return replacement.has_value();
        };
        for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
            end = end_of_grapheme(text, begin);
            if (end - begin <= kLongestWhole && replaces(begin, end - begin)) continue;
            for (size_t size = 0; begin < end; begin += size) {
                size = character_at(text, begin).size;
                replaces(begin, size);
            }
        }
    });
}

MarkedText Normalizer::apply(MarkedText text) const {
    for (const auto& step : steps_) {
        Editor editor(text);
        step(text.text, editor);
        text = editor.finish();
    }
    return text;
}

}  // namespace quern::tokenizer
