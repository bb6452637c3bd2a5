#include "tokenizer/oniguruma.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "tokenizer/new_characters.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

class Translator {
public:
    explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

    std::string translate() {
        std::string out = "(*LF)";
        while (!rest_.empty()) {
            if (rest_.front() == '\\') {
                out += escape(/*in_set=*/false);
            } else if (take("[")) {
                out += set();
            } else {
                check_operator();
                out += take_bytes(1);
            }
        }
        return out;
    }

private:
    static constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    // Outside a set, Oniguruma looks Latin-1 up in a table that also counts these as word characters.
    static constexpr std::string_view kLatin1Numbers = "²³¹¼½¾";

    [[noreturn]] void refuse(std::string_view construct) const {
        fail("the tokenizer's pattern {} uses {}, which is not supported; use a GGUF of this model", quote(pattern_),
             quote(construct));
    }

    bool take(std::string_view prefix) {
        if (!rest_.starts_with(prefix)) return false;
        rest_.remove_prefix(prefix.size());
        return true;
    }

    std::string_view take_bytes(size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        return taken;
    }

    std::string take_through(char last) {
        return std::string(take_bytes(std::min(rest_.find(last), rest_.size()) + 1));
    }

    // To Oniguruma {1,3}+ repeats a repetition and (?m) lets a dot match a newline.
    void check_operator() const {
        for (const std::string_view group : {"(?:", "(?i:", "(?i)", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
            if (rest_.starts_with(group)) return;
        }
        if (rest_.starts_with("(?")) refuse(rest_.substr(0, 3));
        for (const std::string_view construct : {"(*", "}+", "{,"}) {
            if (rest_.starts_with(construct)) refuse(construct);
        }
    }

    std::string escape(bool in_set) {
        if (rest_.starts_with("\\p{") || rest_.starts_with("\\P{")) return property();
        if (take("\\x{")) return "\\x{" + take_through('}');
        if (take("\\u")) return fmt::format("\\x{{{}}}", take_bytes(4));
        if (take("\\v")) return "\\x0B";
        if (in_set && take("\\w")) return std::string(kWord);
        const std::string word = fmt::format("{}{}", kWord, kLatin1Numbers);
        if (!in_set && take("\\w")) return fmt::format("[{}]", word);
        if (!in_set && take("\\W")) return fmt::format("[^{}]", word);
        if (!in_set && take("\\b")) return fmt::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", word);

        const std::string_view text = take_bytes(2);
        const bool means_the_same = std::isalnum(static_cast<unsigned char>(text.back())) == 0 ||
                                    std::string_view("sSdDrntfxAzZ").find(text.back()) != std::string_view::npos;
        if (!means_the_same) refuse(text);
        return std::string(text);
    }

    // A name longer than a general category's is a script. Unless told "sc=", PCRE2 adds the punctuation it uses.
    std::string property() {
        const std::string_view opening = take_bytes(3);
        const bool is_script = rest_.find('}') > 2;
        return fmt::format("{}{}{}", opening, is_script ? "sc=" : "", take_through('}'));
    }

    // After the opening bracket. Of the set operations, unions and [A&&[^B]] are known.
    std::string set() {
        const bool negated = take("^");
        const std::string included = members();
        if (take("]")) return fmt::format("[{}{}]", negated ? "^" : "", included);
        if (negated || !take("&&[^")) refuse(rest_.empty() ? "[" : "&&");
        const std::string excluded = members();
        if (!take("]]")) refuse("&&");
        return fmt::format("(?:(?![{}])[{}])", excluded, included);
    }

    std::string members() {
        std::string out;
        if (take("]")) out = "\\]";
        int nesting = 0;
        while (!rest_.empty() && !rest_.starts_with("&&") && (nesting > 0 || rest_.front() != ']')) {
            if (rest_.starts_with("[^") || rest_.starts_with("[:")) refuse(rest_.substr(0, 2));
            if (rest_.front() == '\\') {
                out += escape(/*in_set=*/true);
            } else if (take("[")) {
                ++nesting;
            } else if (take("]")) {
                --nesting;
            } else {
                out += take("^") ? "\\^" : take_bytes(1);
            }
        }
        return out;
    }

    std::string_view pattern_;
    std::string_view rest_;
};

char32_t stand_in_for(char32_t code) {
    // PCRE2 still counts the Mongolian vowel separator as white space. Both of these are format characters.
    if (code == 0x180E) return 0x200B;
    if (code < kNewCharacters[0].first) return code;
    const auto* range = std::ranges::lower_bound(kNewCharacters, code, {}, &NewCharacters::last);
    return range != std::end(kNewCharacters) && range->first <= code ? range->stand_in : code;
}

}  // namespace

std::string translate_to_pcre2(std::string_view pattern) { return Translator(pattern).translate(); }

std::string_view with_stand_ins(std::string_view text, std::string& copy) {
    constexpr char kSubstitute = 0x1A;
    copy.clear();
    for (size_t position = 0; position < text.size();) {
        const Character character = character_at(text, position);
        const char32_t stand_in = stand_in_for(character.code);
        if (stand_in != character.code || !character.valid()) {
            copy += text.substr(copy.size(), position - copy.size());
            if (character.valid()) {
                append_utf8(copy, stand_in);
            } else {
                copy.append(character.size, kSubstitute);
            }
        }
        position += character.size;
    }
    if (copy.empty()) return text;
    copy += text.substr(copy.size());
    return copy;
}

}  // namespace quern::tokenizer
