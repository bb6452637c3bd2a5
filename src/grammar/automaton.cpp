#include "grammar/automaton.h"

#include <algorithm>

#include "grammar/count.h"
#include "grammar/numbering.h"

namespace quern::grammar {

namespace {

constexpr int kMaxStates = 200'000;

using States = std::vector<int>;

States after(const Automaton& automaton, States states, std::u32string_view text, Budget& budget) {
    for (const char32_t code : text) {
        States next;
        for (const int state : states) {
            budget.spend(1 + automaton.states[state].edges.size() / 16);
            for (const auto& [characters, target] : automaton.states[state].edges)
                if (characters.contains(code)) next.push_back(target);
        }
        make_set(next);
        states = std::move(next);
    }
    return states;
}

bool any_accepts(const Automaton& automaton, const States& states) {
    return std::ranges::any_of(states, [&](int state) { return automaton.states[state].accepts; });
}

/// Returns where the copy starts.
int append(Automaton& whole, const Automaton& part, Budget& budget) {
    const int start = whole.size();
    for (const Automaton::State& state : part.states) {
        budget.spend(1 + state.edges.size());
        Automaton::State& copy = whole.states[whole.add_state()] = state;
        for (Automaton::Edge& edge : copy.edges) edge.target += start;
    }
    return start;
}

/// Lets `state` do whatever `model` does.
void inherit(Automaton& automaton, int state, int model, Budget& budget) {
    const Automaton::State& from = automaton.states[model];
    Automaton::State& to = automaton.states[state];
    budget.spend(1 + from.edges.size());
    to.edges.insert(to.edges.end(), from.edges.begin(), from.edges.end());
    to.accepts |= from.accepts;
}

struct Branch {
    CharSet characters;
    States targets;
};

/// Cuts the alphabet into parts whose characters all lead to the same states.
std::vector<Branch> branches(const Automaton& automaton, const States& states, const CharSet& alphabet,
                             Budget& budget) {
    std::vector<Branch> parts{{alphabet, {}}};
    for (const int state : states) {
        for (const auto& [characters, target] : automaton.states[state].edges) {
            for (size_t i = 0, count = parts.size(); i < count; ++i) {
                budget.spend(characters.cost() + parts[i].characters.cost());
                const CharSet inside = parts[i].characters & characters;
                if (inside.empty()) continue;
                budget.spend(parts[i].targets.size() / 8);
                if (const CharSet outside = parts[i].characters - characters; !outside.empty())
                    parts.push_back({outside, parts[i].targets});
                parts[i].characters = inside;
                parts[i].targets.push_back(target);
            }
        }
    }
    for (Branch& part : parts) make_set(part.targets);
    return parts;
}

}  // namespace

int Automaton::add_state() {
    if (size() >= kMaxStates) fail("it needs an automaton of more than {} states; simplify it", kMaxStates);
    states.emplace_back();
    return size() - 1;
}

void Automaton::add_edge(int source, const CharSet& characters, int target) {
    std::vector<Edge>& edges = states[source].edges;
    if (!edges.empty() && edges.back().target == target) {
        edges.back().characters = edges.back().characters | characters;
    } else if (!characters.empty()) {
        edges.push_back({characters, target});
    }
}

bool Automaton::matches(std::u32string_view text, Budget& budget) const {
    return any_accepts(*this, after(*this, {0}, text, budget));
}

std::vector<std::vector<int>> Automaton::sources() const {
    std::vector<States> sources(size());
    for (int state = 0; state < size(); ++state)
        for (const Edge& edge : states[state].edges) sources[edge.target].push_back(state);
    return sources;
}

std::vector<int> Automaton::distances() const {
    std::vector<int> distances(size(), kUnbounded);
    States queue;
    const auto reach = [&](int state, int distance) {
        if (distances[state] != kUnbounded) return;
        distances[state] = distance;
        queue.push_back(state);
    };
    for (int state = 0; state < size(); ++state)
        if (states[state].accepts) reach(state, 0);
    const std::vector<States> before = sources();
    for (size_t i = 0; i < queue.size(); ++i)
        for (const int source : before[queue[i]]) reach(source, distances[queue[i]] + 1);
    return distances;
}

Automaton trimmed(const Automaton& automaton) {
    const std::vector<int> distances = automaton.distances();
    Automaton result;
    States kept{0};
    States numbers(automaton.size(), -1);
    numbers[0] = 0;
    for (int state = 0; state < result.size(); ++state) {
        const Automaton::State& original = automaton.states[kept[state]];
        result.states[state].accepts = original.accepts;
        for (const auto& [characters, target] : original.edges) {
            if (distances[target] == kUnbounded) continue;
            if (numbers[target] < 0) {
                numbers[target] = result.add_state();
                kept.push_back(target);
            }
            result.add_edge(state, characters, numbers[target]);
        }
    }
    return result;
}

Automaton any_text(const CharSet& alphabet) {
    Automaton result;
    result.states[0].accepts = true;
    result.add_edge(0, alphabet, 0);
    return result;
}

Automaton one_of(std::vector<std::u32string> words, Budget& budget) {
    // In this order, a word can share only the newest edge of a state.
    make_set(words);
    Automaton trie;
    for (const std::u32string& word : words) {
        budget.spend(1 + word.size());
        int state = 0;
        for (const char32_t code : word) {
            const std::vector<Automaton::Edge>& edges = trie.states[state].edges;
            if (edges.empty() || !edges.back().characters.contains(code))
                trie.add_edge(state, CharSet(code), trie.add_state());
            state = trie.states[state].edges.back().target;
        }
        trie.states[state].accepts = true;
    }
    return trie;
}

Automaton either(const Automaton& a, const Automaton& b, Budget& budget) {
    Automaton result;
    inherit(result, 0, append(result, a, budget), budget);
    inherit(result, 0, append(result, b, budget), budget);
    return trimmed(result);
}

Automaton followed_by(const Automaton& a, const Automaton& b, Budget& budget) {
    budget.spend(a.size());
    Automaton result = a;
    const int second = append(result, b, budget);
    for (int state = 0; state < second; ++state)
        if (std::exchange(result.states[state].accepts, false)) inherit(result, state, second, budget);
    return trimmed(result);
}

Automaton both(const Automaton& a, const Automaton& b, Budget& budget) {
    Automaton result;
    Numbering<std::pair<int, int>> pairs;
    pairs.number({0, 0});
    for (int state = 0; state < result.size(); ++state) {
        const Automaton::State& left = a.states[pairs[state].first];
        const Automaton::State& right = b.states[pairs[state].second];
        result.states[state].accepts = left.accepts && right.accepts;
        for (const Automaton::Edge& x : left.edges) {
            for (const Automaton::Edge& y : right.edges) {
                budget.spend(std::max(x.characters.cost(), y.characters.cost()));
                const CharSet common = x.characters & y.characters;
                if (common.empty()) continue;
                const int target = pairs.number({x.target, y.target});
                if (target == result.size()) result.add_state();
                result.add_edge(state, common, target);
            }
        }
    }
    return trimmed(result);
}

Automaton complement(const Automaton& automaton, const CharSet& alphabet, Budget& budget) {
    Automaton result;
    Numbering<States> subsets;
    subsets.number({0});
    for (int state = 0; state < result.size(); ++state) {
        result.states[state].accepts = !any_accepts(automaton, subsets[state]);
        for (Branch& branch : branches(automaton, subsets[state], alphabet, budget)) {
            const int target = subsets.number(std::move(branch.targets));
            if (target == result.size()) result.add_state();
            result.add_edge(state, branch.characters, target);
        }
    }
    return trimmed(result);
}

Automaton without(const std::vector<std::u32string>& markers, std::u32string_view tail, const CharSet& alphabet,
                  Budget& budget) {
    // A text holds no marker if none of its beginnings ends in one.
    Automaton result = complement(followed_by(any_text(alphabet), one_of(markers, budget), budget), alphabet, budget);
    for (Automaton::State& state : result.states)
        if (!state.accepts) state.edges.clear();
    result = trimmed(result);
    for (int state = 0; state < result.size(); ++state)
        if (after(result, {state}, tail, budget).empty()) result.states[state].accepts = false;
    return trimmed(result);
}

}  // namespace quern::grammar
