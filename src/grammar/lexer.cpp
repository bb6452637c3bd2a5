#include "grammar/lexer.h"

namespace quern::grammar {

Lexer::Lexer(std::span<const Rule> rules, Allowance& allowance)
    : rules_(rules), allowance_(allowance), spellings_(allowance) {}

ByteSet Lexer::next_bytes(Cursor at) {
    const Transitions& next = transitions(at.state);
    ByteSet bytes;
    for (size_t byte = 0; byte < next.size(); ++byte)
        if (next[byte] != Cursor::kDead) bytes.set(byte);
    return bytes;
}

int Lexer::state_of(SymbolId symbol, std::vector<Reading> readings) {
    allowance_.work.spend(Allowance::kSearch + 8 * readings.size());
    make_set(readings);
    const int number = numbering_.number({symbol, std::move(readings)});
    if (number < static_cast<int>(states_.size())) return number;

    const Lexeme& lexeme = *rules_[symbol].lexeme;
    const std::vector<Reading>& kept = numbering_[number].second;
    const bool is_between = kept[0].spelling == Spellings::kDone;
    const auto accepts = [&](Reading reading) { return lexeme.automaton().states[reading.target].accepts; };
    states_.push_back({.transitions = nullptr,
                       .lexeme = &lexeme,
                       .readings = kept,
                       .symbol = symbol,
                       .is_counted = lexeme.length() != Count{},
                       .is_between_characters = is_between,
                       .accepts = is_between && std::ranges::any_of(kept, accepts)});
    allowance_.memory.spend(192 + sizeof(Reading) * kept.capacity());
    return number;
}

void Lexer::expand(int state) {
    const Lexeme& lexeme = *states_[state].lexeme;
    std::vector<std::pair<Spellings::Arc, int>> moves;
    std::vector<int> cuts;  // between two of them, all bytes lead to the same state
    const auto add_moves = [&](int spelling, int target) {
        allowance_.work.spend(Allowance::kSearch * spellings_.arcs(spelling).size());
        for (const Spellings::Arc& arc : spellings_.arcs(spelling)) {
            moves.emplace_back(arc, target);
            cuts.insert(cuts.end(), {arc.first, arc.last + 1});
        }
    };
    for (const Reading& reading : states_[state].readings) {
        if (reading.spelling != Spellings::kDone) {
            add_moves(reading.spelling, reading.target);
            continue;
        }
        for (const auto& [characters, target] : lexeme.automaton().states[reading.target].edges)
            add_moves(spellings_.start(characters, lexeme.encoding()), target);
    }
    make_set(cuts);
    allowance_.work.spend(256 + cuts.size() * moves.size());
    allowance_.memory.spend(sizeof(Transitions));

    auto next = std::make_unique<Transitions>();
    next->fill(Cursor::kDead);
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
        std::vector<Reading> readings;
        for (const auto& [arc, target] : moves)
            if (arc.first <= cuts[i] && cuts[i] <= arc.last) readings.push_back({arc.target, target});
        if (readings.empty()) continue;
        const int target = state_of(states_[state].symbol, std::move(readings));
        std::fill(next->begin() + cuts[i], next->begin() + cuts[i + 1], target);
    }
    states_[state].transitions = std::move(next);
}

}  // namespace quern::grammar
