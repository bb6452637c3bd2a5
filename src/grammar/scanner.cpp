#include "grammar/scanner.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "tokenizer/unicode.h"

namespace quern::grammar {

Scanner::Scanner(std::string_view source, Budget& budget) : source_(source) { budget.spend(2 * source.size()); }

bool Scanner::sees_one_of(std::string_view ascii) const {
    return !at_end() && ascii.find(source_[position_]) != std::string_view::npos;
}

bool Scanner::skip(std::string_view text) {
    if (!sees(text)) return false;
    position_ += text.size();
    return true;
}

void Scanner::expect(std::string_view text) {
    if (!skip(text)) refuse(fmt::format("{} is missing", quote(text)));
}

char32_t Scanner::take() {
    if (at_end()) refuse("the text ends too soon");
    const tokenizer::Character character = tokenizer::character_at(source_, position_);
    if (!character.valid()) refuse("the text is not UTF-8");
    position_ += character.size;
    return character.code;
}

std::string_view Scanner::take_all_of(std::string_view ascii) {
    const size_t start = position_;
    while (sees_one_of(ascii)) ++position_;
    return source_.substr(start, position_ - start);
}

char32_t Scanner::take_hex(int digits) {
    const std::string_view text = source_.substr(position_, digits);
    uint32_t code = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr - text.data() != digits)
        refuse(fmt::format("an escape needs {} hexadecimal digits", digits));
    if (code > 0x10FFFF) refuse("an escape is beyond Unicode");
    position_ += digits;
    return code;
}

std::optional<int> Scanner::take_number(std::string_view spaces) {
    take_all_of(spaces);
    const std::string_view digits = take_all_of("0123456789");
    take_all_of(spaces);
    if (digits.empty()) return std::nullopt;
    if (digits.size() > 9) refuse("a count is too large", "lower it");
    return std::stoi(std::string(digits));
}

std::optional<Count> Scanner::take_count(std::string_view spaces) {
    if (skip("*")) return Count{0, kUnbounded};
    if (skip("+")) return Count{1, kUnbounded};
    if (skip("?")) return Count{0, 1};
    const size_t start = position_;
    if (!skip("{")) return std::nullopt;
    const std::optional<int> least = take_number(spaces);
    const std::optional<int> most = skip(",") ? take_number(spaces) : least;
    if ((!least && !most) || !skip("}")) {
        position_ = start;
        return std::nullopt;
    }
    const Count count{least.value_or(0), most.value_or(kUnbounded)};
    if (!count.is_possible()) refuse("the bounds of a count are out of order");
    return count;
}

void Scanner::refuse(std::string_view cause, std::string_view remedy) const {
    const std::string_view before = source_.substr(0, position_);
    const size_t column = position_ - (before.rfind('\n') + 1) + 1;
    if (source_.find('\n') == std::string_view::npos) fail("{} (column {}); {}", cause, column, remedy);
    fail("{} (line {}, column {}); {}", cause, std::ranges::count(before, '\n') + 1, column, remedy);
}

}  // namespace quern::grammar
