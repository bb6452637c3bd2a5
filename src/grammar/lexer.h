// Runs lexemes over bytes, as one deterministic automaton that is built as far as it is used.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "grammar/rules.h"
#include "grammar/spellings.h"

namespace quern::grammar {

/// How far a lexeme has come. Unless it is dead, some bytes complete it.
struct Cursor {
    static constexpr int kDead = -1;

    int state = kDead;
    int count = 0;  ///< Of the characters begun, as far as the lexeme's bounds care.

    auto operator<=>(const Cursor&) const = default;  // NOLINT(modernize-use-nullptr)
    bool is_dead() const { return state == kDead; }
};

class Lexer {
public:
    /// One of the ways to read the bytes so far.
    struct Reading {
        int spelling;  ///< The rest of the current character.
        int target;    ///< The state of the lexeme's automaton after it.

        auto operator<=>(const Reading&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    Lexer(std::span<const Rule> rules, Allowance& allowance);

    Cursor start(SymbolId lexeme) { return {state_of(lexeme, {{Spellings::kDone, 0}}), 0}; }

    Cursor step(Cursor from, uint8_t byte) {
        const int next = transitions(from.state)[byte];
        const State& state = states_[from.state];
        if (next == Cursor::kDead || !state.is_counted) return {next, 0};
        const int count = state.is_between_characters ? state.lexeme->length().next(from.count) : from.count;
        for (const Reading& reading : states_[next].readings) {
            if (state.lexeme->can_finish(reading.target, count)) return {next, count};
            allowance_.work.spend(1);
        }
        return {};
    }

    bool can_end(Cursor at) const { return states_[at.state].accepts && at.count >= lexeme(at).length().least; }
    /// Holds at least every byte that it can go on with.
    ByteSet next_bytes(Cursor at);

    SymbolId symbol(Cursor at) const { return states_[at.state].symbol; }
    const Lexeme& lexeme(Cursor at) const { return *states_[at.state].lexeme; }
    std::span<const Reading> readings(Cursor at) const { return states_[at.state].readings; }
    bool is_between_characters(Cursor at) const { return states_[at.state].is_between_characters; }

private:
    using Transitions = std::array<int, 256>;

    struct State {
        std::unique_ptr<Transitions> transitions;  ///< Null until needed.
        const Lexeme* lexeme;
        std::span<const Reading> readings;
        SymbolId symbol;
        bool is_counted;
        bool is_between_characters;
        bool accepts;
    };

    const Transitions& transitions(int state) {
        if (!states_[state].transitions) expand(state);
        return *states_[state].transitions;
    }
    void expand(int state);
    int state_of(SymbolId symbol, std::vector<Reading> readings);

    std::span<const Rule> rules_;
    Allowance& allowance_;
    Spellings spellings_;
    Numbering<std::pair<SymbolId, std::vector<Reading>>> numbering_;
    std::vector<State> states_;
};

}  // namespace quern::grammar
