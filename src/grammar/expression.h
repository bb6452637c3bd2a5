// What regular expressions and GBNF are both parsed into.
#pragma once

#include <span>
#include <vector>

#include "grammar/automaton.h"
#include "grammar/count.h"

namespace quern::grammar {

struct Expression {
    enum class Kind { Character, Sequence, Choice, Repeat, Start, End, Rule };

    Kind kind = Kind::Sequence;
    std::vector<Expression> parts{};
    CharSet characters{};
    Count count{};
    int rule = 0;

    static Expression character(CharSet set) { return {.kind = Kind::Character, .characters = std::move(set)}; }
    static Expression repeat(Expression part, Count count);
};

/// It takes in the `rules` that it names, which must not be recursive.
Automaton automaton_of(const Expression& expression, std::span<const Expression> rules, Budget& budget);

}  // namespace quern::grammar
