#include "grammar/expression.h"

#include <set>

#include "grammar/numbering.h"

namespace quern::grammar {

namespace {

using Kind = Expression::Kind;

/// An automaton that also has jumps, which take no character.
class Sketch {
public:
    Sketch(const Expression& expression, std::span<const Expression> rules, Budget& budget)
        : rules_(rules), budget_(budget) {
        const int start = add_state();
        final_ = add_state();
        connect(expression, start, final_);
    }

    Automaton without_jumps() {
        Automaton result;
        Numbering<int> kept;
        kept.number(0);
        for (int state = 0; state < result.size(); ++state) {
            for (const auto& [reached, is_at_end] : closure(kept[state])) {
                result.states[state].accepts |= reached == final_;
                if (is_at_end) continue;
                for (const Automaton::Edge& edge : states_[reached].edges) {
                    budget_.spend(edge.characters.cost());
                    const int target = kept.number(edge.target);
                    if (target == result.size()) result.add_state();
                    result.add_edge(state, edge.characters, target);
                }
            }
        }
        return trimmed(result);
    }

private:
    struct Jump {
        int target;
        Kind condition = Kind::Sequence;  ///< `Start` and `End` hold only there.
    };
    struct State {
        std::vector<Automaton::Edge> edges;
        std::vector<Jump> jumps;
    };

    int add_state() {
        budget_.spend(2);
        states_.emplace_back();
        return static_cast<int>(states_.size()) - 1;
    }

    /// Adds no way into `from` or out of `to`, so that alternatives can share them.
    void connect(const Expression& expression, int from, int to) {
        budget_.spend(1);
        switch (expression.kind) {
            case Kind::Character:
                if (!expression.characters.empty()) states_[from].edges.push_back({expression.characters, to});
                break;
            case Kind::Sequence:
                if (expression.parts.empty()) states_[from].jumps.push_back({to});
                for (const Expression& part : expression.parts) {
                    const int next = &part == &expression.parts.back() ? to : add_state();
                    connect(part, std::exchange(from, next), next);
                }
                break;
            case Kind::Choice:
                for (const Expression& part : expression.parts) connect(part, from, to);
                break;
            case Kind::Repeat: connect_repeat(expression.parts[0], expression.count, from, to); break;
            case Kind::Start:
            case Kind::End: states_[from].jumps.push_back({to, expression.kind}); break;
            case Kind::Rule: connect(rules_[expression.rule], from, to); break;
        }
    }

    void connect_repeat(const Expression& part, Count count, int from, int to) {
        const bool loops = count.most == kUnbounded;
        for (int done = 0; done < (loops ? count.least : count.most); ++done) {
            if (done >= count.least) states_[from].jumps.push_back({to});
            const int next = add_state();
            connect(part, std::exchange(from, next), next);
        }
        if (loops) {
            const int loop = add_state();
            states_[std::exchange(from, loop)].jumps.push_back({loop});
            connect(part, loop, loop);
        }
        states_[from].jumps.push_back({to});
    }

    /// Where jumps lead, and whether the text must end there. Only state 0 is at the start of the text.
    std::set<std::pair<int, bool>> closure(int state) {
        std::set<std::pair<int, bool>> reached;
        for (std::vector<std::pair<int, bool>> pending{{state, false}}; !pending.empty();) {
            budget_.spend(1);
            const auto [source, is_at_end] = pending.back();
            pending.pop_back();
            if (!reached.emplace(source, is_at_end).second) continue;
            for (const Jump& jump : states_[source].jumps)
                if (jump.condition != Kind::Start || state == 0)
                    pending.emplace_back(jump.target, is_at_end || jump.condition == Kind::End);
        }
        return reached;
    }

    std::span<const Expression> rules_;
    Budget& budget_;
    std::vector<State> states_;
    int final_ = 0;
};

}  // namespace

Expression Expression::repeat(Expression part, Count count) {
    Expression result{.kind = Kind::Repeat, .count = count};
    result.parts.push_back(std::move(part));
    return result;
}

Automaton automaton_of(const Expression& expression, std::span<const Expression> rules, Budget& budget) {
    return Sketch(expression, rules, budget).without_jumps();
}

}  // namespace quern::grammar
