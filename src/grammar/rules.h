// A context-free grammar whose terminals are lexemes.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "grammar/lexeme.h"

namespace quern::grammar {

using SymbolId = int;

struct Rule {
    enum class Kind { Lexeme, Sequence, Choice, Repeat };

    Kind kind;
    std::vector<SymbolId> parts{};
    Count count{};
    std::shared_ptr<const Lexeme> lexeme{};
    bool matches_something = false;
    bool matches_empty = false;
};

class Rules {
public:
    Budget& budget() { return budget_; }

    SymbolId lexeme(Automaton automaton, Encoding encoding, Count length = {});
    SymbolId literal(std::string_view bytes);
    SymbolId literals(const std::vector<std::string>& alternatives);
    SymbolId sequence(std::vector<SymbolId> parts);
    SymbolId choice(std::vector<SymbolId> alternatives);
    SymbolId repeat(SymbolId part, Count count);
    SymbolId optional(SymbolId part) { return repeat(part, {0, 1}); }
    SymbolId nothing() { return choice({}); }

    /// A choice whose alternatives come later, so that they can refer to it.
    SymbolId declare() { return nothing(); }
    void define(SymbolId declared, std::vector<SymbolId> alternatives);

    /// Calls `make` once for each key. The users of one lexeme share its cached masks.
    SymbolId shared(const std::string& key, const std::function<SymbolId()>& make);

    /// Whatever has been declared must be defined by now.
    bool matches_something(SymbolId symbol);
    /// Indexed by symbol. The last is the start, to which no other refers.
    std::vector<Rule> finish(SymbolId root);

private:
    SymbolId add(Rule rule);
    void spread(bool Rule::*property);

    Budget budget_ = Budget::for_compiling();
    std::vector<Rule> rules_;
    SymbolId settled_ = 0;  ///< Those before it know what they match.
    std::map<std::string, SymbolId> shared_;
};

}  // namespace quern::grammar
