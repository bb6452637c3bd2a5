#include "grammar/schema/shapes.h"

#include "grammar/regex.h"
#include "grammar/schema/json_values.h"

namespace quern::grammar {

namespace {

constexpr int kMaxCombinationDepth = 64;
/// How far inside a value to look for a reason why two alternatives exclude each other.
constexpr int kProofDepth = 3;

void include(Conjunction& schemas, const Keywords* schema) {
    if (schema && std::ranges::find(schemas, schema) == schemas.end()) schemas.push_back(schema);
}

size_t cost_of(const Shape& shape) { return 4 + shape.parts.size() + shape.picks.size(); }

bool is_listed(const Shape& shape, const std::string& key) {
    return std::ranges::all_of(shape.parts, [&](const Keywords* part) {
        return std::ranges::all_of(part->enumerations, [&](const auto& listed) { return listed.keys.contains(key); });
    });
}

void check_enforceable(const Shape& shape) {
    for (const Keywords* part : shape.parts) {
        for (const auto& [types, keyword, reason] : part->refusals) {
            const bool is_moot = keyword == "uniqueItems" && shape.limits.items.most <= 1;
            if ((types & shape.limits.types) && !is_moot) refuse(part->path + "." + keyword, reason);
        }
    }
}

}  // namespace

const std::vector<const Json*>* Shape::candidates() const {
    const std::vector<const Json*>* shortest = nullptr;
    for (const Keywords* part : parts)
        for (const Keywords::Enumeration& listed : part->enumerations)
            if (!shortest || listed.values.size() < shortest->size()) shortest = &listed.values;
    return shortest;
}

Conjunction Shape::item(size_t index) const {
    Conjunction schemas;
    for (const Keywords* part : parts)
        include(schemas, index < part->first_items.size() ? part->first_items[index] : part->other_items);
    return schemas;
}

Conjunction Shape::property_names() const {
    Conjunction schemas;
    for (const Keywords* part : parts) include(schemas, part->property_names);
    return schemas;
}

Conjunction Shape::property(const std::string* name,
                            const std::function<std::optional<bool>(const Pattern&)>& matches) const {
    Conjunction schemas;
    for (const Keywords* part : parts) {
        bool is_covered = name && part->properties.contains(*name);
        if (is_covered) include(schemas, part->properties.at(*name));
        for (const auto& [pattern, schema] : part->pattern_properties) {
            const std::optional<bool> verdict = matches(pattern);
            if (verdict != false) include(schemas, schema);
            is_covered |= verdict == true;
        }
        if (!is_covered) include(schemas, part->other_properties);
    }
    return schemas;
}

Conjunction Shape::property(const std::string& name, Budget& budget) const {
    budget.spend(1 + parts.size());
    return property(&name, [&](const Pattern& pattern) {
        const std::u32string codes = code_points(name);
        budget.spend(1);
        const bool is_sure = pattern.sure.matches(codes, budget);
        return is_sure == pattern.maybe.matches(codes, budget) ? std::optional(is_sure) : std::nullopt;
    });
}

std::vector<Shape> Shapes::of(const Conjunction& schemas) {
    std::vector<Shape> shapes = expand(schemas);
    for (size_t i = 0; i < shapes.size(); ++i) {
        check_enforceable(shapes[i]);
        if (shapes[i].picks.empty()) continue;
        for (size_t j = 0; j < i; ++j) check_exclusive(shapes[j], shapes[i]);
    }
    return shapes;
}

/// Takes `oneOf` for `anyOf`.
std::vector<Shape> Shapes::expand(const Conjunction& schemas) {
    std::vector<Shape> shapes(1);
    for (const Keywords* schema : schemas) shapes = expand(std::move(shapes), *schema, 0);
    return shapes;
}

std::vector<Shape> Shapes::expand(std::vector<Shape> shapes, const Keywords& schema, int depth) {
    if (shapes.empty()) return shapes;
    if (depth > kMaxCombinationDepth)
        refuse(schema.path, "it refers to itself with no object or array between, or nests too deeply; flatten it");
    std::vector<Shape> nulls = schema.is_nullable ? shapes : std::vector<Shape>();
    for (Shape& shape : nulls) shape.limits.types &= kNull;

    for (size_t i = 0; i <= schema.combined.size(); ++i) {
        if (i == schema.combined_before_properties)
            for (Shape& shape : shapes) add(shape, schema);
        if (i == schema.combined.size()) break;

        const Keywords::Alternatives& alternatives = schema.combined[i];
        std::vector<Shape> branches;
        for (size_t index = 0; index < alternatives.schemas.size(); ++index) {
            budget_.spend(1);
            for (const Shape& shape : shapes) budget_.spend(cost_of(shape));
            for (Shape& shape : expand(shapes, *alternatives.schemas[index], depth + 1)) {
                if (alternatives.is_exclusive) shape.picks.push_back({&schema, index});
                branches.push_back(std::move(shape));
            }
        }
        shapes = std::move(branches);
    }
    shapes.insert(shapes.end(), nulls.begin(), nulls.end());
    std::erase_if(shapes, [](const Shape& shape) { return shape.limits.types == 0; });
    return shapes;
}

void Shapes::add(Shape& shape, const Keywords& part) {
    budget_.spend(cost_of(shape));
    include(shape.parts, &part);
    shape.limits.narrow(part.limits);
}

void Shapes::check_exclusive(const Shape& a, const Shape& b) {
    budget_.spend(1 + a.picks.size() * b.picks.size() / 8);
    for (const Shape::Pick& pick : a.picks) {
        const auto is_rival = [&](Shape::Pick other) { return other.owner == pick.owner && other.index != pick.index; };
        if (std::ranges::none_of(b.picks, is_rival)) continue;
        Shape common = a;
        common.limits.narrow(b.limits);
        for (const Keywords* part : b.parts) add(common, *part);
        if (is_void(common, kProofDepth)) return;
        refuse(pick.owner->path + ".oneOf",
               "a value may fit two of its alternatives; use anyOf, or tell them apart by type or by a required const");
    }
}

/// True only if no validator would pass any value, so patterns and formats, on which they differ, are no evidence.
bool Shapes::is_void(const Shape& shape, int depth) {
    if (const auto* values = shape.candidates())
        return std::ranges::none_of(*values, [&](const Json* value) { return may_admit(shape, *value); });

    const Limits& limits = shape.limits;
    Types types = limits.types;
    if (!limits.numbers.is_possible()) types &= ~kNumber;
    if (!limits.length.is_possible()) types &= ~kString;
    if (!limits.items.is_possible()) types &= ~kArray;
    if (!limits.properties.is_possible()) types &= ~kObject;
    if (depth == 0 || (types & ~(kArray | kObject))) return types == 0;

    for (int i = 0; (types & kArray) && i < std::min(limits.items.least, 8); ++i)
        if (is_void(shape.item(i), depth - 1)) types &= ~kArray;
    if (std::ranges::any_of(shape.parts, [](const Keywords* part) { return !part->pattern_properties.empty(); }))
        return types == 0;
    for (const Keywords* part : shape.parts)
        for (const std::string& name : part->required)
            if ((types & kObject) && is_void(shape.property(name, budget_), depth - 1)) types &= ~kObject;
    return types == 0;
}

bool Shapes::is_void(const Conjunction& schemas, int depth) {
    budget_.spend(4);
    return std::ranges::all_of(expand(schemas), [&](const Shape& shape) { return is_void(shape, depth); });
}

/// Judges by type, lists and bounds alone.
bool Shapes::may_admit(const Shape& shape, const Json& value) {
    const Types type = type_of(value);
    const std::string key = equality_key(value);
    budget_.spend(cost_of(shape) + key.size() / 8);
    if (!(type & shape.limits.types) || !is_listed(shape, key)) return false;
    if (type & kNumber) return shape.limits.numbers.allows(number_in(value));
    if (type == kString) return shape.limits.length.allows(code_points(text_in(value)).size());
    if (type == kArray) return shape.limits.items.allows(members_of(value).size());
    return type != kObject || shape.limits.properties.allows(members_of(value).size());
}

bool Shapes::admits(const Conjunction& schemas, const Json& value) {
    return std::ranges::any_of(of(schemas), [&](const Shape& shape) { return admits(shape, value); });
}

bool Shapes::admits(const Shape& shape, const Json& value) {
    if (!may_admit(shape, value)) return false;
    const Types type = type_of(value);
    if (type == kString) return fits(shape, text_in(value));
    if (type != kArray && type != kObject) return true;

    std::set<std::string> names;
    size_t index = 0;
    for (const auto& [name, member] : members_of(value)) {
        if (!admits(type == kArray ? shape.item(index++) : shape.property(name, budget_), *member)) return false;
        if (type == kObject && !admits_text(shape.property_names(), name)) return false;
        names.insert(name);
    }
    return type == kArray || std::ranges::all_of(shape.parts, [&](const Keywords* part) {
               budget_.spend(part->required.size());
               return std::ranges::all_of(part->required,
                                          [&](const std::string& name) { return names.contains(name); });
           });
}

bool Shapes::admits_text(const Conjunction& schemas, const std::string& text) {
    return schemas.empty() || std::ranges::any_of(of(schemas), [&](const Shape& shape) {
               return (shape.limits.types & kString) && is_listed(shape, equality_key(text)) && fits(shape, text);
           });
}

bool Shapes::fits(const Shape& shape, const std::string& text) {
    const std::u32string codes = code_points(text);
    return shape.limits.length.allows(codes.size()) && std::ranges::all_of(shape.parts, [&](const Keywords* part) {
               return (!part->pattern || part->pattern->sure.matches(codes, budget_)) &&
                      (!part->format ||
                       (part->format->length.allows(codes.size()) && automaton(*part->format).matches(codes, budget_)));
           });
}

Texts Shapes::texts(const Shape& shape) {
    if (const auto* values = shape.candidates()) {
        std::vector<std::u32string> words;
        for (const Json* value : *values)
            if (type_of(*value) == kString && admits(shape, *value)) words.push_back(code_points(text_in(*value)));
        return {one_of(std::move(words), budget_), {}};
    }
    Texts texts{any_text(CharSet::all()), shape.limits.length};
    for (const Keywords* part : shape.parts) {
        if (part->pattern) texts.automaton = both(texts.automaton, part->pattern->sure, budget_);
        if (part->format)
            texts = {both(texts.automaton, automaton(*part->format), budget_), texts.length & part->format->length};
    }
    return texts;
}

const Automaton& Shapes::automaton(const Format& format) {
    if (!formats_.contains(format.regex)) formats_.emplace(format.regex, regex_matching(format.regex, budget_));
    return formats_.at(format.regex);
}

}  // namespace quern::grammar
