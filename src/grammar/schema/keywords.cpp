#include "grammar/schema/keywords.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "grammar/regex.h"
#include "grammar/schema/json_values.h"

namespace quern::grammar {

namespace {

constexpr std::string_view kCannotBeEnforced = "this keyword cannot be enforced; remove it";

/// A name that could spoil a one-line message is quoted.
std::string joined(const std::string& path, std::string_view name) {
    const bool is_plain = name.size() < 64 && std::ranges::none_of(name, [](unsigned char c) { return c < ' '; });
    return fmt::format("{}.{}", path, is_plain ? std::string(name) : quote(name));
}

/// A value, and where it stands.
struct Place {
    const Json* json;
    std::string path;

    const Json* operator->() const { return json; }
    Place at(size_t index) const { return {&(*json)[index], fmt::format("{}[{}]", path, index)}; }
    Place at(const Json::const_iterator& member) const { return {&member.value(), joined(path, member.key())}; }

    void expect(bool holds, std::string_view what) const {
        if (!holds) refuse(path, fmt::format("it must be {}; correct it", what));
    }
    const std::string& text() const {
        expect(json->is_string(), "a string");
        return json->get_ref<const std::string&>();
    }
    long double number() const {
        expect(json->is_number(), "a number");
        return number_in(*json);
    }
    int count() const {
        expect(type_of(*json) == kInteger && number() >= 0, "a whole number");
        return static_cast<int>(std::min<long double>(number(), kUnbounded));
    }
    std::vector<Place> elements(Budget& budget) const {
        expect(json->is_array(), "a list");
        budget.spend(json->size() * (1 + path.size() / 32));
        std::vector<Place> places;
        places.reserve(json->size());
        for (size_t i = 0; i < json->size(); ++i) places.push_back(at(i));
        return places;
    }
};

/// Ollama's client writes a union as "integer, string".
Types type_named(const Place& name) {
    static const std::map<std::string_view, Types> types{
        {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
        {"string", kString}, {"array", kArray},     {"object", kObject}};
    const std::string_view text = name.text();
    Types named = 0;
    for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
        end = std::min(text.find(',', start), text.size());
        const auto found = types.find(quern::trimmed(text.substr(start, end - start)));
        name.expect(found != types.end(), "null, boolean, integer, number, string, array or object");
        named |= found->second;
    }
    return named;
}

bool is_trivial(const Json& schema) { return schema == true || (schema.is_object() && schema.empty()); }

class Reader {
public:
    Reader(const Schema& schema, Budget& budget) : is_strict_(schema.is_strict), budget_(budget) {
        resource_ = {&schema.json, schema.path};
        inner(resource_);
        for (size_t i = 0; i < all_.size(); ++i) {
            keywords_ = &all_[i];
            std::tie(json_, resource_) = sources_[i];
            read_schema();
        }
    }

    std::deque<Keywords> take() { return std::move(all_); }

private:
    /// It is read later, so that neither nesting nor references recurse.
    const Keywords* inner(const Place& place) {
        const auto [known, is_new] = known_.try_emplace(place.json);
        if (is_new) {
            budget_.spend(32 + place.path.size() / 16);
            place.expect(place->is_object() || place->is_boolean(), "a schema, which is an object or a boolean");
            const auto id = place->find("$id");
            const bool is_resource = id != place->end() && id->is_string() && !id->get<std::string>().starts_with('#');
            sources_.emplace_back(place.json, is_resource ? place : resource_);
            known->second = &all_.emplace_back();
            all_.back().path = place.path;
        }
        return known->second;
    }

    std::vector<const Keywords*> inner_list(const Place& list) {
        std::vector<const Keywords*> schemas;
        for (const Place& element : list.elements(budget_)) schemas.push_back(inner(element));
        return schemas;
    }

    void read_schema() {
        if (json_->is_boolean()) {
            if (*json_ == false) keywords_->limits.types = 0;
            return;
        }
        const Place schema{json_, keywords_->path};
        for (auto member = json_->begin(); member != json_->end(); ++member) {
            budget_.spend(2 + schema.path.size() / 32);
            const Place value = schema.at(member);
            read_general(member.key(), value);
            read_scalar(member.key(), value);
            read_array(member.key(), value);
            read_object(member.key(), value);
        }
    }

    void read_general(const std::string& keyword, const Place& value) {
        if (keyword == "type") {
            Types types = 0;
            for (const Place& name : value->is_array() ? value.elements(budget_) : std::vector{value})
                types |= type_named(name);
            keywords_->limits.types &= types;
        } else if (keyword == "enum" || keyword == "const") {
            Keywords::Enumeration& enumeration = keywords_->enumerations.emplace_back();
            for (const Place& element : keyword == "enum" ? value.elements(budget_) : std::vector{value}) {
                enumeration.values.push_back(element.json);
                budget_.spend(enumeration.keys.insert(equality_key(*element.json)).first->size());
            }
        } else if (keyword == "nullable") {
            keywords_->is_nullable = *value.json == true;
        } else if (keyword == "$ref") {
            read_reference(value);
        } else if (keyword == "allOf") {
            for (const Keywords* schema : inner_list(value)) keywords_->combined.push_back({{schema}});
        } else if (keyword == "anyOf" || keyword == "oneOf") {
            keywords_->combined.push_back({inner_list(value), keyword == "oneOf" && is_strict_});
        } else if (keyword == "not" && is_trivial(*value.json)) {
            keywords_->limits.types = 0;
        } else if ((keyword == "not" && *value.json != false) || keyword == "$dynamicRef" ||
                   keyword == "$recursiveRef" || (keyword == "if" && (has("then") || has("else")))) {
            cannot_enforce(kAnyType, keyword);
        }
    }

    void read_scalar(const std::string& keyword, const Place& value) {
        Limits& limits = keywords_->limits;
        // In draft 4, `exclusiveMinimum` is a boolean that changes the meaning of `minimum`.
        const auto bound = [&](const char* exclusive) -> NumberLimits::Bound {
            return {value.number(), keyword == exclusive || (has(exclusive) && json_->at(exclusive) == true)};
        };
        if (keyword == "minimum" || (keyword == "exclusiveMinimum" && !value->is_boolean())) {
            limits.numbers.narrow({.low = bound("exclusiveMinimum")});
        } else if (keyword == "maximum" || (keyword == "exclusiveMaximum" && !value->is_boolean())) {
            limits.numbers.narrow({.high = bound("exclusiveMaximum")});
        } else if (keyword == "multipleOf") {
            value.expect(value.number() > 0, "above zero");
            if (is_simple_step(value.number())) return limits.numbers.narrow({.steps = {value.number()}});
            cannot_enforce(kNumber, keyword, "a step with so many digits cannot be enforced; round it, or remove it");
        } else if (keyword == "minLength") {
            limits.length.least = value.count();
        } else if (keyword == "maxLength") {
            limits.length.most = value.count();
        } else if (keyword == "pattern") {
            const std::string& source = value.text();
            attempt(kString, keyword, [&] { keywords_->pattern = {source, search(source, Dialects::Both), {}}; });
        } else if (keyword == "format") {
            const std::string& name = value.text();
            attempt(kString, keyword, [&] { keywords_->format = find_format(name); });
        }
    }

    void read_array(const std::string& keyword, const Place& value) {
        if (keyword == "prefixItems" || (keyword == "items" && value->is_array())) {
            value.expect(keywords_->first_items.empty(), "the only list of items");
            keywords_->first_items = inner_list(value);
        } else if (keyword == "items" ||
                   (keyword == "additionalItems" && has("items") && json_->at("items").is_array())) {
            keywords_->other_items = inner(value);
        } else if (keyword == "minItems") {
            keywords_->limits.items.least = value.count();
        } else if (keyword == "maxItems") {
            keywords_->limits.items.most = value.count();
        } else if (keyword == "contains" || (keyword == "uniqueItems" && *value.json != false) ||
                   (keyword == "unevaluatedItems" && !is_trivial(*value.json))) {
            cannot_enforce(kArray, keyword);
        }
    }

    void read_object(const std::string& keyword, const Place& value) {
        if (keyword == "properties" || keyword == "patternProperties") {
            value.expect(value->is_object(), "an object");
            for (auto member = value->begin(); member != value->end(); ++member)
                read_property(keyword, member.key(), inner(value.at(member)));
            keywords_->combined_before_properties = keywords_->combined.size();
        } else if (keyword == "additionalProperties") {
            keywords_->other_properties = inner(value);
        } else if (keyword == "propertyNames") {
            keywords_->property_names = inner(value);
        } else if (keyword == "required") {
            for (const Place& name : value.elements(budget_)) keywords_->required.push_back(name.text());
        } else if (keyword == "discriminator" && has("oneOf") && value->contains("propertyName")) {
            // Pydantic leaves a tag that has a default out of `required`, but cannot read an object without it.
            keywords_->required.push_back(value.at(value->find("propertyName")).text());
        } else if (keyword == "minProperties") {
            keywords_->limits.properties.least = value.count();
        } else if (keyword == "maxProperties") {
            keywords_->limits.properties.most = value.count();
        } else if ((keyword == "dependencies" || keyword == "dependentRequired" || keyword == "dependentSchemas" ||
                    keyword == "unevaluatedProperties") &&
                   !is_trivial(*value.json)) {
            cannot_enforce(kObject, keyword);
        }
    }

    void read_property(const std::string& keyword, const std::string& name, const Keywords* schema) {
        budget_.spend(name.size() / 16);
        if (keyword == "properties") {
            keywords_->property_order.push_back(name);
            keywords_->properties[name] = schema;
            return;
        }
        attempt(kObject, keyword, [&] {
            Pattern pattern{name, search(name, Dialects::Both), search(name, Dialects::Either)};
            keywords_->pattern_properties.emplace_back(std::move(pattern), schema);
        });
    }

    void read_reference(const Place& reference) {
        const std::string& uri = reference.text();
        if (uri != "#" && !uri.starts_with("#/"))
            return cannot_enforce(kAnyType, "$ref", "only a pointer that starts with #/ can be followed; use $defs");
        Place target = resource_;
        for (const std::string& step : pointer_steps(std::string_view(uri).substr(1))) {
            budget_.spend(1 + target->size() / 16);
            size_t index = SIZE_MAX;
            if (target->is_array()) std::from_chars(step.data(), step.data() + step.size(), index);
            const auto member = target->find(step);
            if (index >= target->size() && member == target->end())
                refuse(reference.path, fmt::format("{} leads nowhere; correct it", quote(uri)));
            target = target->is_array() ? target.at(index) : target.at(member);
        }
        keywords_->combined.push_back({{inner(target)}});
    }

    bool has(const char* keyword) const { return json_->contains(keyword); }
    Automaton search(const std::string& pattern, Dialects dialects) {
        return regex_searching(pattern, dialects, budget_);
    }

    void cannot_enforce(Types types, const std::string& keyword, std::string_view reason = kCannotBeEnforced) {
        if (is_strict_) keywords_->refusals.push_back({types, keyword, std::string(reason)});
    }

    template <class Action>
    void attempt(Types types, const std::string& keyword, Action action) {
        try {
            action();
        } catch (const Error& error) {
            if (budget_.left() == 0) refuse(joined(keywords_->path, keyword), error.what());
            cannot_enforce(types, keyword, error.what());
        }
    }

    bool is_strict_;
    Budget& budget_;
    std::deque<Keywords> all_;
    std::deque<std::pair<const Json*, Place>> sources_;  ///< The JSON and the resource of each.
    std::map<const Json*, const Keywords*> known_;

    // The schema that is being read.
    Keywords* keywords_ = nullptr;
    const Json* json_ = nullptr;
    Place resource_;  ///< What "#" means to it.
};

}  // namespace

void Limits::narrow(const Limits& other) {
    types &= other.types;
    numbers.narrow(other.numbers);
    length = length & other.length;
    items = items & other.items;
    properties = properties & other.properties;
}

std::deque<Keywords> read_keywords(const Schema& schema, Budget& budget) { return Reader(schema, budget).take(); }

void refuse(const std::string& path, std::string_view reason) {
    throw SchemaError(fmt::format("{}: {}", path, reason), path);
}

}  // namespace quern::grammar
