// Regular languages over characters, and the ways to combine them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar/budget.h"
#include "grammar/char_set.h"

namespace quern::grammar {

/// It may be nondeterministic, has no empty edges, and starts in state 0. The functions below return it trimmed: every
/// edge is on a way to acceptance, which is what keeps dead ends out of masks.
struct Automaton {
    struct Edge {
        CharSet characters;
        int target;
    };
    struct State {
        std::vector<Edge> edges;
        bool accepts = false;
    };

    std::vector<State> states = std::vector<State>(1);

    int size() const { return static_cast<int>(states.size()); }
    /// Refuses to grow very large.
    int add_state();
    /// Widens an edge to the same target, if it was the last to be added.
    void add_edge(int source, const CharSet& characters, int target);

    bool matches_nothing() const { return !states[0].accepts && states[0].edges.empty(); }
    bool matches(std::u32string_view text, Budget& budget) const;
    /// For each state, those that have an edge to it.
    std::vector<std::vector<int>> sources() const;
    /// For each state, the fewest characters that lead to acceptance, or `kUnbounded`.
    std::vector<int> distances() const;
};

Automaton trimmed(const Automaton& automaton);

Automaton any_text(const CharSet& alphabet);
Automaton one_of(std::vector<std::u32string> words, Budget& budget);

Automaton either(const Automaton& a, const Automaton& b, Budget& budget);
Automaton both(const Automaton& a, const Automaton& b, Budget& budget);
Automaton followed_by(const Automaton& a, const Automaton& b, Budget& budget);
/// The result is deterministic.
Automaton complement(const Automaton& automaton, const CharSet& alphabet, Budget& budget);

/// Texts that hold no marker, even with `tail` after them.
Automaton without(const std::vector<std::u32string>& markers, std::u32string_view tail, const CharSet& alphabet,
                  Budget& budget);

}  // namespace quern::grammar
