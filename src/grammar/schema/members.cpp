#include "grammar/schema/members.h"

#include "base/ascii.h"

namespace quern::grammar {

namespace {

struct Declared {
    std::string name;
    bool is_required;
};

std::vector<Declared> declared_in(const Shape& shape, bool sorts_names, Budget& budget) {
    std::set<std::string_view> required;
    for (const Keywords* part : shape.parts) required.insert(part->required.begin(), part->required.end());

    std::vector<Declared> declared;
    std::set<std::string_view> seen;
    for (const auto names : {&Keywords::property_order, &Keywords::required}) {
        for (const Keywords* part : shape.parts) {
            for (const std::string& name : part->*names) {
                budget.spend(4 + name.size() / 16);
                if (seen.insert(name).second) declared.push_back({name, required.contains(name)});
            }
        }
    }
    const auto is_before = [](const auto& a, const auto& b) { return ascii_lower(a.name) < ascii_lower(b.name); };
    if (sorts_names) std::stable_sort(declared.begin(), declared.end(), is_before);
    return declared;
}

/// Undeclared names that all match the same patterns.
struct NameClass {
    Texts names;
    std::set<const Pattern*> matched;
};

std::vector<NameClass> split(const std::vector<NameClass>& classes, const Pattern& pattern, Budget& budget) {
    const Automaton unmatched = complement(pattern.maybe, CharSet::all(), budget);
    std::vector<NameClass> result;
    for (const auto& [names, matched] : classes) {
        budget.spend(8 + 2 * matched.size());
        result.push_back({{both(names.automaton, unmatched, budget), names.length}, matched});
        result.push_back({{both(names.automaton, pattern.sure, budget), names.length}, matched});
        result.back().matched.insert(&pattern);
    }
    std::erase_if(result, [](const NameClass& each) { return each.names.automaton.matches_nothing(); });
    return result;
}

/// A member whose name is not declared, if there can be one.
std::optional<SymbolId> other_member(const Shape& shape, const std::vector<Declared>& declared,
                                     const MemberSyntax& syntax, Shapes& shapes, Rules& rules) {
    const auto forbids_others = [](const Keywords* part) {
        return part->other_properties && part->other_properties->limits.types == 0 && part->pattern_properties.empty();
    };
    const auto mentions_others = [](const Keywords* part) {
        return part->other_properties || part->property_names || !part->pattern_properties.empty();
    };
    if (std::ranges::any_of(shape.parts, forbids_others)) return std::nullopt;
    if (syntax.is_closed && std::ranges::none_of(shape.parts, mentions_others)) return std::nullopt;

    Budget& budget = rules.budget();
    std::vector<std::u32string> taken;
    taken.reserve(declared.size());
    for (const Declared& property : declared) taken.push_back(code_points(property.name));
    const Automaton undeclared = complement(one_of(std::move(taken), budget), CharSet::all(), budget);

    std::vector<NameClass> classes;
    for (const Shape& name : shapes.of(shape.property_names())) {
        if (!(name.limits.types & kString)) continue;
        const Texts texts = shapes.texts(name);
        classes.push_back({{both(undeclared, texts.automaton, budget), texts.length}, {}});
    }
    for (const Keywords* part : shape.parts)
        for (const auto& [pattern, schema] : part->pattern_properties) classes = split(classes, pattern, budget);

    std::vector<SymbolId> kinds;
    for (NameClass& each : classes) {
        const Conjunction value = shape.property(nullptr, [&](const Pattern& p) { return each.matched.contains(&p); });
        kinds.push_back(syntax.member(syntax.other_name(std::move(each.names)), value));
    }
    return rules.choice(std::move(kinds));
}

/// The other names may repeat each other, so only the first of them surely adds a property.
void check_countable(const Shape& shape, int required) {
    for (const Keywords* part : shape.parts)
        if (part->limits.properties.least > required + 1)
            refuse(part->path + ".minProperties", "undeclared names cannot be kept distinct; list them in required");
}

}  // namespace

Members members(const Shape& shape, const MemberSyntax& syntax, Shapes& shapes, Rules& rules) {
    const std::vector<Declared> declared = declared_in(shape, syntax.sorts_names, rules.budget());
    const std::optional<SymbolId> other = other_member(shape, declared, syntax, shapes, rules);
    const int required = static_cast<int>(std::ranges::count(declared, true, &Declared::is_required));
    const Count count = shape.limits.properties;
    if (other && syntax.is_strict) check_countable(shape, required);

    // From the last property back: rest[n] is all that may follow if n came before, as far as the bounds care.
    const int counted =
        std::min<int>(count.most == kUnbounded ? std::max(count.least, 1) : count.most, declared.size());
    const SymbolId empty = rules.sequence({});
    const auto then = [&](int before, SymbolId member, SymbolId rest) {
        return rules.sequence({before > 0 ? syntax.separator : empty, member, rest});
    };
    const SymbolId next_other = other ? rules.sequence({syntax.separator, *other}) : rules.nothing();
    std::vector<SymbolId> rest;
    for (int before = 0; before <= counted; ++before) {
        if (before > 0) {
            rest.push_back(rules.repeat(next_other, count.after(before)));
        } else {
            rest.push_back(other ? then(0, *other, rules.repeat(next_other, count.after(1))) : rules.nothing());
        }
    }
    for (int i = static_cast<int>(declared.size()) - 1; i >= 0; --i) {
        const auto& [name, is_required] = declared[i];
        const SymbolId member = shapes.admits_text(shape.property_names(), name)
                                    ? syntax.member(syntax.declared_name(name), shape.property(name, rules.budget()))
                                    : rules.nothing();
        for (int before = 0; before <= std::min(counted, i); ++before) {
            std::vector<SymbolId> ways;
            if (before < count.most) ways.push_back(then(before, member, rest[std::min(before + 1, counted)]));
            if (!is_required) ways.push_back(rest[before]);
            rest[before] = rules.choice(std::move(ways));
        }
    }
    return {rest[0], required == 0 && count.allows(0)};
}

}  // namespace quern::grammar
