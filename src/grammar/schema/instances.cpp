#include "grammar/schema/instances.h"

#include "base/ascii.h"
#include "grammar/schema/json_values.h"
#include "grammar/schema/members.h"
#include "grammar/schema/normal_forms.h"
#include "grammar/schema/syntax.h"

namespace quern::grammar {

namespace {

/// Equal for shapes that have the same strings, which then share a lexeme.
std::string text_key(const Shape& shape) {
    std::string key = fmt::format("{} {}", shape.limits.length.least, shape.limits.length.most);
    for (const Keywords* part : shape.parts) {
        if (part->pattern) key += " pattern " + equality_key(part->pattern->source);
        if (part->format) key += " format " + equality_key(part->format->regex);
    }
    return key;
}

class Instances {
public:
    Instances(Rules& rules, const Schema& schema, const Notation& notation, std::string forbidden)
        : rules_(rules),
          schema_(schema),
          keywords_(read_keywords(schema, rules.budget())),
          shapes_(rules.budget()),
          syntax_(rules, notation, std::move(forbidden)) {}

    SymbolId root(Types types) {
        return finished(rules_.choice(alternatives(root_schema(), types, schema_.is_closed)));
    }

    SymbolId tagged_root(const Tags& tags) {
        const MemberSyntax syntax{
            .declared_name = [&](const std::string& name) { return tag_name(tags, name); },
            .other_name = [&](const Texts& texts) { return syntax_.bare_names(texts); },
            .member = [&](SymbolId name, const Conjunction& schemas) { return tag(tags, name, schemas); },
            .separator = rules_.sequence({}),
            .sorts_names = false,
            .is_closed = schema_.is_closed,
            .is_strict = schema_.is_strict};
        std::vector<SymbolId> ways;
        for (const Shape& shape : shapes_.of(root_schema())) {
            if (!(shape.limits.types & kObject)) continue;
            if (shape.candidates()) {
                for (const Json* object : constants(shape, kObject)) ways.push_back(tagged_constant(tags, *object));
            } else {
                const Members found = members(shape, syntax, shapes_, rules_);
                ways.push_back(found.may_be_none ? rules_.optional(found.some) : found.some);
            }
        }
        return finished(rules_.choice(std::move(ways)));
    }

private:
    Conjunction root_schema() const { return {&keywords_.front()}; }

    /// It is defined later, so that schemas can be recursive and this code is not.
    SymbolId value(const Conjunction& schemas) {
        const auto [known, is_new] = values_.try_emplace(schemas);
        if (is_new) {
            known->second = rules_.declare();
            pending_.push_back(schemas);
        }
        return known->second;
    }

    SymbolId finished(SymbolId root) {
        while (!pending_.empty()) {
            const Conjunction schemas = std::move(pending_.back());
            pending_.pop_back();
            rules_.define(values_.at(schemas), alternatives(schemas, kAnyType, false));
        }
        if (rules_.matches_something(root)) return root;
        blame_normal_forms(root_schema(), shapes_, rules_.budget());
        refuse(schema_.path, "no value that can be written satisfies it; loosen it");
    }

    std::vector<SymbolId> alternatives(const Conjunction& schemas, Types wanted, bool is_closed) {
        std::vector<SymbolId> ways;
        std::vector<const Json*> listed;
        for (const Shape& shape : shapes_.of(schemas)) {
            const Types types = shape.limits.types & wanted;
            if (shape.candidates()) {
                for (const Json* constant : constants(shape, types)) listed.push_back(constant);
                continue;
            }
            if (types & kNull) ways.push_back(rules_.literal("null"));
            if (types & kBoolean) ways.insert(ways.end(), {rules_.literal("true"), rules_.literal("false")});
            if (types & kNumber) ways.push_back(number(shape.limits.numbers, !(types & kFraction)));
            if (types & kString) ways.push_back(string(shape));
            if (types & kArray) ways.push_back(array(shape));
            if (types & kObject) ways.push_back(object(shape, is_closed));
        }
        if (!listed.empty()) ways.push_back(syntax_.constants(listed));
        return ways;
    }

    std::vector<const Json*> constants(const Shape& shape, Types types) {
        std::vector<const Json*> values = *shape.candidates();
        rules_.budget().spend(values.size());
        std::erase_if(values,
                      [&](const Json* value) { return !(type_of(*value) & types) || !shapes_.admits(shape, *value); });
        return values;
    }

    SymbolId number(const NumberLimits& limits, bool only_integers) {
        return rules_.shared(fmt::format("number {} {}", only_integers, limits.key()), [&] {
            return rules_.lexeme(numerals(limits, only_integers, rules_.budget()), Encoding::Bytes);
        });
    }

    SymbolId string(const Shape& shape) {
        return rules_.shared(fmt::format("string {} {}", syntax_.key(), text_key(shape)),
                             [&] { return syntax_.string(shapes_.texts(shape)); });
    }

    SymbolId array(const Shape& shape) {
        const Count count = shape.limits.items;
        if (!count.is_possible()) return rules_.nothing();
        int distinct = 1;  // the first item has no separator
        for (const Keywords* part : shape.parts) distinct = std::max<int>(distinct, part->first_items.size());
        distinct = std::min(distinct, count.most);

        const auto item = [&](int index) {
            rules_.budget().spend(shape.parts.size());
            const SymbolId inner = value(shape.item(index));
            return index == 0 ? inner : rules_.sequence({syntax_.separator(), inner});
        };
        SymbolId rest = count.most == 0 ? rules_.nothing() : rules_.repeat(item(distinct), count.after(distinct));
        for (int index = distinct - 1; index >= 0; --index) {
            rest = rules_.sequence({item(index), rest});
            if (index > 0 && index >= count.least) rest = rules_.optional(rest);
        }
        return syntax_.enclosed("[]", rest, count.least == 0);
    }

    SymbolId object(const Shape& shape, bool is_closed) {
        const MemberSyntax syntax{
            .declared_name = [&](const std::string& name) { return syntax_.name(name); },
            .other_name = [&](Texts texts) { return syntax_.names(std::move(texts)); },
            .member = [&](SymbolId name, const Conjunction& schemas) { return syntax_.member(name, value(schemas)); },
            .separator = syntax_.separator(),
            .sorts_names = syntax_.sorts_keys(),
            .is_closed = is_closed,
            .is_strict = schema_.is_strict};
        const Members found = members(shape, syntax, shapes_, rules_);
        return syntax_.enclosed("{}", found.some, found.may_be_none);
    }

    /// A name is read up to the first character of what follows it.
    SymbolId tag_name(const Tags& tags, const std::string& name) {
        const bool reads_back = !name.empty() && quern::trimmed(name) == name &&
                                name.find_first_of(tags.before_text.substr(0, 1)) == std::string::npos;
        return reads_back ? rules_.literal(name) : rules_.nothing();
    }

    SymbolId tag(const Tags& tags, SymbolId name, SymbolId text, SymbolId other) {
        const SymbolId content = rules_.choice({rules_.sequence({rules_.literal(tags.before_text), text}),
                                                rules_.sequence({rules_.literal(tags.before_value), other})});
        return rules_.sequence({rules_.literal(tags.before_name), name, content,
                                rules_.literal(tags.padding + tags.closing + tags.after_each)});
    }

    SymbolId tag(const Tags& tags, SymbolId name, const Conjunction& schemas) {
        std::vector<SymbolId> texts;
        for (const Shape& shape : shapes_.of(schemas)) {
            if (!(shape.limits.types & kString)) continue;
            const auto make = [&] { return syntax_.raw_text(shapes_.texts(shape), tags.padding); };
            const std::string key =
                fmt::format("text {} {} {}", syntax_.key(), equality_key(tags.padding), text_key(shape));
            texts.push_back(shape.candidates() ? make() : rules_.shared(key, make));
        }
        return tag(tags, name, rules_.choice(texts), rules_.choice(alternatives(schemas, kAnyType & ~kString, false)));
    }

    SymbolId tagged_constant(const Tags& tags, const Json& object) {
        std::vector<SymbolId> parts;
        for (const auto& [name, inner] : members_of(object)) {
            SymbolId text = rules_.nothing();
            SymbolId other = text;
            if (type_of(*inner) == kString) {
                text = syntax_.raw_text({one_of({code_points(text_in(*inner))}, rules_.budget()), {}}, tags.padding);
            } else {
                other = syntax_.constants({inner});
            }
            parts.push_back(tag(tags, tag_name(tags, name), text, other));
        }
        return rules_.sequence(std::move(parts));
    }

    Rules& rules_;
    const Schema& schema_;
    std::deque<Keywords> keywords_;
    Shapes shapes_;
    Syntax syntax_;
    std::map<Conjunction, SymbolId> values_;
    std::vector<Conjunction> pending_;
};

/// A limit that is reached has no keyword of its own to blame.
SymbolId blaming(const Schema& schema, const std::function<SymbolId()>& compile) {
    try {
        return compile();
    } catch (const SchemaError&) {
        throw;
    } catch (const Error& error) {
        refuse(schema.path, error.what());
    }
}

}  // namespace

SymbolId add_instances(Rules& rules, const Schema& schema, Types types, const Notation& notation) {
    return blaming(schema, [&] { return Instances(rules, schema, notation, notation.quote).root(types); });
}

SymbolId add_tagged_instances(Rules& rules, const Schema& schema, const Tags& tags) {
    return blaming(schema, [&] { return Instances(rules, schema, {}, tags.closing).tagged_root(tags); });
}

}  // namespace quern::grammar
