// The pieces of syntax that regular expressions and GBNF have in common.
#pragma once

#include <optional>
#include <string_view>

#include "grammar/budget.h"
#include "grammar/count.h"

namespace quern::grammar {

class Scanner {
public:
    /// Groups nest no deeper, because parsing them recurses.
    static constexpr int kMaxDepth = 100;

    Scanner(std::string_view source, Budget& budget);

    bool at_end() const { return position_ == source_.size(); }
    bool sees(std::string_view text) const { return source_.substr(position_).starts_with(text); }
    bool sees_one_of(std::string_view ascii) const;
    /// Passes over `text` if it comes next.
    bool skip(std::string_view text);
    void expect(std::string_view text);

    char32_t take();
    std::string_view take_all_of(std::string_view ascii);
    char32_t take_hex(int digits);
    /// `*`, `+`, `?`, `{m}`, `{m,}`, `{m,n}` or `{,n}`, in which any of `spaces` may stand around the numbers.
    std::optional<Count> take_count(std::string_view spaces = {});

    /// Adds the place to the message.
    [[noreturn]] void refuse(std::string_view cause, std::string_view remedy = "correct it") const;

private:
    std::optional<int> take_number(std::string_view spaces);

    std::string_view source_;
    size_t position_ = 0;
};

}  // namespace quern::grammar
