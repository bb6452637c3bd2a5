#pragma once

#include <vector>

#include "grammar/automaton.h"
#include "grammar/count.h"

namespace quern::grammar {

/// How an automaton's characters are written as bytes.
enum class Encoding {
    Bytes,  ///< They are bytes.
    Utf8,
    Json,  ///< As between the quotes of a JSON string, with or without escapes.
};

/// A terminal of a grammar: the texts that an automaton accepts and whose number of characters is within bounds.
class Lexeme {
public:
    Lexeme(Automaton automaton, Encoding encoding, Count length, Budget& budget);

    const Automaton& automaton() const { return automaton_; }
    Encoding encoding() const { return encoding_; }
    Count length() const { return length_; }

    /// Whether a text of `count` characters that led to `state` can be completed.
    bool can_finish(int state, int count) const {
        if (count < length_.least) return finishers(length_.least - count)[state];
        return distances_[state] != kUnbounded && distances_[state] <= length_.most - count;
    }
    /// How many more characters the bounds allow, whatever states they lead to.
    int room(int count) const;
    /// The lowest count that the next `horizon` characters cannot tell from this one.
    int equivalent_count(int count, int horizon) const;

private:
    void find_finishers(Budget& budget);

    const std::vector<bool>& finishers(int missing) const {
        const int known = static_cast<int>(finishers_.size());
        return finishers_[missing < known ? missing : cycle_ + (missing - cycle_) % (known - cycle_)];
    }

    Automaton automaton_;
    Encoding encoding_;
    Count length_;
    std::vector<int> distances_;
    int farthest_ = 0;
    /// Entry n holds the states that can finish when n characters are missing from the least length. Each follows from
    /// the one before, so they soon repeat: after the last comes entry `cycle_`.
    std::vector<std::vector<bool>> finishers_;
    int cycle_ = 0;
    bool always_finishes_ = true;  ///< Every entry holds every state.
};

}  // namespace quern::grammar
