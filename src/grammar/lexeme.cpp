#include "grammar/lexeme.h"

#include "grammar/numbering.h"

namespace quern::grammar {

Lexeme::Lexeme(Automaton automaton, Encoding encoding, Count length, Budget& budget)
    : automaton_(std::move(automaton)),
      encoding_(encoding),
      length_(length),
      distances_(automaton_.distances()),
      farthest_(std::ranges::max(distances_)) {
    budget.spend(automaton_.size());
    if (length_.least > 0) find_finishers(budget);
}

void Lexeme::find_finishers(Budget& budget) {
    std::vector<bool> states(automaton_.size());
    for (int state = 0; state < automaton_.size(); ++state) states[state] = can_finish(state, length_.least);

    Numbering<std::vector<bool>> seen;
    for (int missing = 0; missing <= length_.least; ++missing) {
        cycle_ = seen.number(states);
        if (cycle_ < missing) return;
        finishers_.push_back(states);
        size_t edges = 0;
        for (int state = 0; state < automaton_.size(); ++state) {
            always_finishes_ = always_finishes_ && states[state];
            const std::vector<Automaton::Edge>& ways = automaton_.states[state].edges;
            states[state] = std::ranges::any_of(ways, [&](const auto& edge) { return finishers_.back()[edge.target]; });
            edges += 1 + ways.size();
        }
        budget.spend(4 + edges / 8);
    }
}

int Lexeme::room(int count) const {
    if (count < length_.least && !always_finishes_) return 0;
    return length_.most == kUnbounded ? kUnbounded : std::max(length_.most - count - farthest_, 0);
}

int Lexeme::equivalent_count(int count, int horizon) const {
    if (count >= length_.least) return room(count) >= horizon ? length_.least : count;
    const int period = static_cast<int>(finishers_.size()) - cycle_;
    return length_.least - count - horizon > cycle_ ? count % period : count;
}

}  // namespace quern::grammar
