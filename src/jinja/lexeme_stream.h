#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jinja/lexer.h"

namespace quern::jinja {

/// The parsers' place in a template.
class LexemeStream {
public:
    /// Counts one level of the parsers' recursion while it lives.
    class Level {
    public:
        explicit Level(LexemeStream& stream) : stream_(stream) { stream.check_nesting(++stream.depth_); }
        Level(const Level&) = delete;
        Level& operator=(const Level&) = delete;
        ~Level() { --stream_.depth_; }

    private:
        LexemeStream& stream_;
    };

    LexemeStream(std::vector<Lexeme> lexemes, int most_nesting)
        : lexemes_(std::move(lexemes)), most_nesting_(most_nesting) {}

    /// Past the end, gives `End`.
    const Lexeme& peek(size_t ahead = 0) const;
    const Lexeme& next();
    int line() const { return peek().line; }

    // A `word` is a name or a symbol.
    bool at(Lexeme::Kind kind) const { return peek().kind == kind; }
    bool at(std::string_view word, size_t ahead = 0) const;
    bool skip(std::string_view word);
    void expect(std::string_view word);
    const std::string& expect(Lexeme::Kind kind, std::string_view description);

    size_t position() const { return position_; }
    /// Whether the variable `name` has appeared since position `start`.
    bool has_passed_variable(std::string_view name, size_t start) const;

    void check_nesting(int depth) const;
    [[noreturn]] void fail_here(const std::string& cause) const;
    [[noreturn]] void fail_expected(std::string_view description) const;

private:
    std::vector<Lexeme> lexemes_;
    size_t position_ = 0;
    int most_nesting_;
    int depth_ = 0;
};

}  // namespace quern::jinja
