#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "jinja/unicode.h"

namespace quern::jinja {

namespace {

using Kind = Lexeme::Kind;

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kLongestName = 256;  // so that looking a name up takes bounded time
constexpr std::string_view kDigits = "0123456789";

/// Every line end becomes "\n", and one at the very end is dropped.
std::string normalize_lines(std::string_view source) {
    std::string text;
    for (size_t offset = 0; offset < source.size();) {
        const Character character = character_at(source, offset);
        if (character.code == Character::kInvalid) {
            throw LineError(static_cast<int>(std::ranges::count(text, '\n')) + 1, "the text is not UTF-8");
        }
        if (character.code != '\r') {
            text += source.substr(offset, character.end - offset);
        } else if (!source.substr(offset).starts_with("\r\n")) {
            text += '\n';
        }
        offset = character.end;
    }
    if (text.ends_with('\n')) text.pop_back();
    return text;
}

bool is_name_character(int32_t code) { return code == '_' || is_alphanumeric(code); }

class Lexer {
public:
    explicit Lexer(std::string_view source) : source_(normalize_lines(source)) {}

    std::vector<Lexeme> run() {
        for (size_t tag = find_tag(); tag != kNowhere; tag = find_tag()) {
            lex_data_before(tag);
            if (const std::optional<size_t> close = bare_tag_close(tag, "raw")) {
                lex_raw(*close);
            } else if (source_[tag + 1] == '#') {
                skip_comment();
            } else {
                lex_tag(source_[tag + 1] == '%');
            }
        }
        if (offset_ < source_.size()) emit(Kind::Data, source_.size());
        emit(Kind::End, source_.size());
        return std::move(lexemes_);
    }

private:
    [[noreturn]] void fail_here(const std::string& cause) const { throw LineError(line_, cause); }

    std::string_view from(size_t offset) const { return std::string_view(source_).substr(offset); }
    bool is_one_of(size_t offset, std::string_view choices) const {
        return offset < source_.size() && choices.find(source_[offset]) != kNowhere;
    }
    size_t after_all(size_t offset, std::string_view choices) const {
        return std::min(source_.find_first_not_of(choices, offset), source_.size());
    }

    size_t after_all(size_t offset, bool (*matches)(int32_t)) const {
        while (offset < source_.size() && matches(character_at(source_, offset).code)) {
            offset = character_at(source_, offset).end;
        }
        return offset;
    }

    void advance_to(size_t offset) {
        line_ += static_cast<int>(std::ranges::count(from(offset_).substr(0, offset - offset_), '\n'));
        offset_ = offset;
    }

    void emit(Kind kind, size_t end) {
        lexemes_.push_back({kind, line_, source_.substr(offset_, end - offset_)});
        advance_to(end);
    }

    size_t find_tag() const {
        size_t brace = source_.find('{', offset_);
        while (brace != kNowhere && !is_one_of(brace + 1, "{%#")) brace = source_.find('{', brace + 1);
        return brace;
    }

    size_t after_opening(size_t tag) const { return tag + (is_one_of(tag + 2, "-+") ? 3 : 2); }

    /// `{%-` removes all space before it. A block or comment removes its own indentation, unless it opens with `+`.
    void lex_data_before(size_t tag) {
        size_t space = tag;
        while (space > offset_ && is_space(character_before(source_, space).code)) {
            space = character_before(source_, space).begin;
        }
        size_t end = tag;
        if (is_one_of(tag + 2, "-")) {
            end = space;
        } else if (!is_one_of(tag + 2, "+") && source_[tag + 1] != '{') {
            size_t line_start = tag;
            while (line_start > space && source_[line_start - 1] != '\n') --line_start;
            if (line_start == 0 || source_[line_start - 1] == '\n') end = line_start;
        }
        if (end > offset_) emit(Kind::Data, end);
        advance_to(tag);
    }

    /// Where text resumes if the tag closes at `offset` with `closer`. `-%}` removes all space after it. A block or
    /// comment removes one newline, unless it closes with `+`.
    std::optional<size_t> after_closing(size_t offset, std::string_view closer) const {
        const bool trims = closer != "}}";
        if (from(offset).starts_with(closer)) return offset + (trims && is_one_of(offset + 2, "\n") ? 3 : 2);
        if (!is_one_of(offset, trims ? "-+" : "-") || !from(offset + 1).starts_with(closer)) return std::nullopt;
        return source_[offset] == '-' ? after_all(offset + 3, is_space) : offset + 3;
    }

    /// Where the tag closes, if it is `{% word %}`.
    std::optional<size_t> bare_tag_close(size_t tag, std::string_view word) const {
        if (source_[tag + 1] != '%') return std::nullopt;
        const size_t start = after_all(after_opening(tag), is_space);
        if (!from(start).starts_with(word)) return std::nullopt;
        const size_t close = after_all(start + word.size(), is_space);
        return after_closing(close, "%}") ? std::optional(close) : std::nullopt;
    }

    void lex_raw(size_t opening_close) {
        // This one block keeps the newline after it.
        advance_to(source_[opening_close] == '%' ? opening_close + 2 : after_closing(opening_close, "%}").value_or(0));
        for (size_t tag = source_.find("{%", offset_); tag != kNowhere; tag = source_.find("{%", tag + 1)) {
            if (const std::optional<size_t> close = bare_tag_close(tag, "endraw")) {
                lex_data_before(tag);
                return advance_to(after_closing(*close, "%}").value_or(0));
            }
        }
        fail_here("'raw' has no 'endraw'");
    }

    void skip_comment() {
        for (size_t offset = after_opening(offset_); offset < source_.size(); ++offset) {
            if (const std::optional<size_t> end = after_closing(offset, "#}")) return advance_to(*end);
        }
        fail_here("a comment is never closed");
    }

    void lex_tag(bool is_block) {
        const int first_line = line_;
        emit(is_block ? Kind::BlockOpen : Kind::PrintOpen, after_opening(offset_));
        const std::string closer = is_block ? "%}" : "}}";
        int open_brackets = 0;  // inside a dict, `}}` does not close the tag
        for (;;) {
            advance_to(after_all(offset_, is_space));
            if (offset_ == source_.size()) throw LineError(first_line, "a tag is never closed");
            if (const std::optional<size_t> end = after_closing(offset_, closer); end && open_brackets <= 0) {
                lexemes_.push_back({is_block ? Kind::BlockClose : Kind::PrintClose, line_, closer});
                return advance_to(*end);
            }
            if (is_one_of(offset_, "([{")) ++open_brackets;
            if (is_one_of(offset_, ")]}")) --open_brackets;
            lex_inside_tag();
        }
    }

    void lex_inside_tag() {
        if (is_one_of(offset_, "'\"")) return lex_string();
        if (is_one_of(offset_, kDigits)) return emit(Kind::Number, number_end());
        if (const size_t end = after_all(offset_, is_name_character); end > offset_) {
            if (end - offset_ > kLongestName)
                fail_here(fmt::format("a name passes the limit of {} bytes", kLongestName));
            return emit(Kind::Name, end);
        }
        for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
            if (from(offset_).starts_with(pair)) return emit(Kind::Symbol, offset_ + 2);
        }
        // The parser reports any character that is no symbol of Jinja's.
        emit(Kind::Symbol, character_at(source_, offset_).end);
    }

    size_t number_end() const {
        constexpr std::string_view kGrouped = "0123456789_";
        if (source_[offset_] == '0' && is_one_of(offset_ + 1, "bBoOxX")) {
            return after_all(offset_ + 2, "0123456789abcdefABCDEF_");
        }
        size_t end = after_all(offset_, kGrouped);
        if (source_[offset_ - 1] == '.') return end;  // `rows.0.1` indexes twice
        if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = after_all(end + 1, kGrouped);
        const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
        return is_one_of(end, "eE") && is_one_of(exponent, kDigits) ? after_all(exponent, kGrouped) : end;
    }

    void lex_string() {
        std::string text;
        size_t offset = offset_ + 1;
        while (offset < source_.size() && source_[offset] != source_[offset_]) {
            const char c = source_[offset++];
            if (c == '\\' && offset < source_.size()) {
                text += read_escape(offset);
            } else {
                text += c;
            }
        }
        if (offset == source_.size()) fail_here("a string is never closed");
        lexemes_.push_back({Kind::String, line_, std::move(text)});
        advance_to(offset + 1);
    }

    /// `offset` is just past the backslash, and moves past the escape.
    std::string read_escape(size_t& offset) const {
        constexpr std::string_view kLetters = "\\'\"abfnrtv";
        constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
        if (is_one_of(offset, "01234567")) {
            size_t digits = 1;
            while (digits < 3 && is_one_of(offset + digits, "01234567")) ++digits;
            return read_code(offset, digits, 8);
        }
        const char letter = source_[offset++];
        if (const size_t known = kLetters.find(letter); known != kNowhere) return {kMeanings[known]};
        switch (letter) {
            case '\n': return {};
            case 'x': return read_code(offset, 2, 16);
            case 'u': return read_code(offset, 4, 16);
            case 'U': return read_code(offset, 8, 16);
            case 'N': fail_here("the escape \\N is not supported");
            default: return {'\\', letter};
        }
    }

    std::string read_code(size_t& offset, size_t count, int base) const {
        const std::string_view digits = from(offset).substr(0, count);
        uint32_t code = 0;
        const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
        if (static_cast<size_t>(end - digits.data()) != count || !is_scalar_value(code)) {
            fail_here(fmt::format("the escape {} is not a character", quote(digits)));
        }
        offset += count;
        return encode_utf8(static_cast<int32_t>(code));
    }

    std::string source_;
    size_t offset_ = 0;
    int line_ = 1;
    std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace quern::jinja
