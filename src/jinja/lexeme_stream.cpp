#include "jinja/lexeme_stream.h"

#include <algorithm>

namespace quern::jinja {

using Kind = Lexeme::Kind;

const Lexeme& LexemeStream::peek(size_t ahead) const {
    return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& LexemeStream::next() {
    const Lexeme& lexeme = peek();
    if (lexeme.kind != Kind::End) ++position_;
    return lexeme;
}

bool LexemeStream::at(std::string_view word, size_t ahead) const {
    const Lexeme& lexeme = peek(ahead);
    return (lexeme.kind == Kind::Name || lexeme.kind == Kind::Symbol) && lexeme.text == word;
}

bool LexemeStream::skip(std::string_view word) {
    if (!at(word)) return false;
    next();
    return true;
}

void LexemeStream::expect(std::string_view word) {
    if (!skip(word)) fail_expected(quote(word));
}

const std::string& LexemeStream::expect(Kind kind, std::string_view description) {
    if (!at(kind)) fail_expected(description);
    return next().text;
}

bool LexemeStream::has_passed_variable(std::string_view name, size_t start) const {
    for (size_t i = start; i < position_; ++i) {
        if (lexemes_[i].kind == Kind::Name && lexemes_[i].text == name && lexemes_[i - 1].text != ".") return true;
    }
    return false;
}

void LexemeStream::check_nesting(int depth) const {
    if (depth > most_nesting_) fail_here(fmt::format("the syntax nests past the limit of {} levels", most_nesting_));
}

void LexemeStream::fail_here(const std::string& cause) const { throw LineError(line(), cause); }

void LexemeStream::fail_expected(std::string_view description) const {
    fail_here(fmt::format("expected {} but found {}", description, at(Kind::End) ? "the end" : quote(peek().text)));
}

}  // namespace quern::jinja
