#include "grammar/rules.h"

namespace quern::grammar {

using Kind = Rule::Kind;

SymbolId Rules::add(Rule rule) {
    budget_.spend(4 + rule.parts.size());
    rules_.push_back(std::move(rule));
    return static_cast<SymbolId>(rules_.size()) - 1;
}

SymbolId Rules::lexeme(Automaton automaton, Encoding encoding, Count length) {
    const auto lexeme = std::make_shared<const Lexeme>(std::move(automaton), encoding, length, budget_);
    return add({.kind = Kind::Lexeme,
                .lexeme = lexeme,
                .matches_something = lexeme->can_finish(0, 0),
                .matches_empty = lexeme->automaton().states[0].accepts && length.allows(0)});
}

SymbolId Rules::literal(std::string_view bytes) {
    if (bytes.empty()) return sequence({});
    return shared(fmt::format("literal {}", bytes), [&] { return literals({std::string(bytes)}); });
}

SymbolId Rules::literals(const std::vector<std::string>& alternatives) {
    std::vector<std::u32string> words;
    words.reserve(alternatives.size());
    for (const std::string& bytes : alternatives) words.push_back(widened(bytes));
    return lexeme(one_of(std::move(words), budget_), Encoding::Bytes);
}

SymbolId Rules::sequence(std::vector<SymbolId> parts) {
    return parts.size() == 1 ? parts[0] : add({Kind::Sequence, std::move(parts)});
}

SymbolId Rules::choice(std::vector<SymbolId> alternatives) {
    return alternatives.size() == 1 ? alternatives[0] : add({Kind::Choice, std::move(alternatives)});
}

SymbolId Rules::repeat(SymbolId part, Count count) {
    return count.is_possible() ? add({Kind::Repeat, {part}, count}) : nothing();
}

void Rules::define(SymbolId declared, std::vector<SymbolId> alternatives) {
    QUERN_ASSERT(declared >= settled_);
    rules_[declared].parts = std::move(alternatives);
}

SymbolId Rules::shared(const std::string& key, const std::function<SymbolId()>& make) {
    budget_.spend(1 + key.size() / 32);
    const auto found = shared_.find(key);
    return found != shared_.end() ? found->second : shared_.emplace(key, make()).first->second;
}

/// A rule gets the property once enough of its parts have it.
void Rules::spread(bool Rule::*property) {
    const auto end = static_cast<SymbolId>(rules_.size());
    std::vector<std::vector<SymbolId>> users(end - settled_);
    std::vector<int> missing(end - settled_);
    std::vector<SymbolId> ready;
    for (SymbolId symbol = settled_; symbol < end; ++symbol) {
        const Rule& rule = rules_[symbol];
        if (rule.kind == Kind::Lexeme) continue;
        int& needed = missing[symbol - settled_];
        needed = rule.kind == Kind::Sequence ? rule.parts.size() : rule.kind == Kind::Choice || rule.count.least > 0;
        for (const SymbolId part : rule.parts) {
            if (rules_[part].*property) {
                --needed;
            } else if (part >= settled_) {
                users[part - settled_].push_back(symbol);
            }
        }
        if (needed <= 0) ready.push_back(symbol);
    }
    while (!ready.empty()) {
        const SymbolId symbol = ready.back();
        ready.pop_back();
        rules_[symbol].*property = true;
        for (const SymbolId user : users[symbol - settled_])
            if (--missing[user - settled_] == 0) ready.push_back(user);
    }
}

bool Rules::matches_something(SymbolId symbol) {
    spread(&Rule::matches_something);
    spread(&Rule::matches_empty);
    settled_ = static_cast<SymbolId>(rules_.size());
    return rules_[symbol].matches_something;
}

std::vector<Rule> Rules::finish(SymbolId root) {
    if (!matches_something(add({Kind::Sequence, {root}}))) fail("no text matches the constraint; loosen it");
    return rules_;
}

}  // namespace quern::grammar
