// Grammars over bytes, put together from parts. docs/constraints.md says what each kind of source may hold.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace quern::grammar {

class Grammar;

/// A schema that is malformed, that nothing satisfies, or that has a keyword which cannot be enforced.
class SchemaError : public Error {
public:
    SchemaError(const std::string& message, std::string where) : Error(message), path(std::move(where)) {}

    std::string path;  ///< Such as "schema.properties.age.not". The message starts with it.
};

struct Schema {
    const Json& json;
    std::string path;  ///< What errors call its root.
    /// If not, a keyword that cannot be enforced is passed over.
    bool is_strict = true;
    /// A root that says nothing of additional properties then has none.
    bool is_closed = false;
};

/// How values are written. The default is JSON.
struct Notation {
    /// If not empty, a string is its own text between two of these, which it cannot contain. Keys are then bare, and
    /// there is no whitespace.
    std::string quote{};
    /// Properties come in the order of their lower-case names, instead of the schema's.
    bool sorts_keys = false;
};

/// An object written as a tag for each property: `before_name NAME before_text TEXT padding closing` for a string,
/// which cannot contain `closing`, and `before_name NAME before_value JSON padding closing` for any other value.
struct Tags {
    std::string before_name{};
    std::string before_text{};
    std::string before_value{};
    std::string padding{};
    std::string closing{};
    std::string after_each{};  ///< Follows `closing`.
};

/// A text matches if it can be cut into the parts in any way at all: none of them is greedy.
class Builder {
public:
    struct Symbol {
        int id = 0;
    };

    Builder();
    Builder(const Builder&) = delete;
    Builder& operator=(const Builder&) = delete;
    ~Builder();

    /// It may be empty.
    Symbol literal(std::string_view bytes);
    /// Any bytes at all, or none, in which no marker occurs. Whitespace aside, they do not start with an opening.
    Symbol text_without(const std::vector<std::string>& markers, const std::vector<std::string>& openings = {});

    Symbol sequence(const std::vector<Symbol>& parts);
    Symbol choice(const std::vector<Symbol>& alternatives);
    Symbol optional(Symbol part);
    Symbol repeat(Symbol part, int least, std::optional<int> most = std::nullopt);

    /// The whole text must match. `name` stands for the source in errors.
    Symbol regex(std::string_view pattern, std::string_view name);
    /// Its rule `root`.
    Symbol gbnf(std::string_view source, std::string_view name);
    /// A valid instance, with no whitespace before or after it.
    Symbol json(const Schema& schema, const Notation& notation = {});
    /// One that is an object.
    Symbol json_object(const Schema& schema, const Notation& notation = {});
    Symbol tagged_object(const Schema& schema, const Tags& tags);

    /// Refuses a grammar that no text matches.
    std::shared_ptr<const Grammar> finish(Symbol root);

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

/// What an object's schema allows its properties to be, for reading tags, in which text and JSON look alike.
class PropertyTypes {
public:
    explicit PropertyTypes(const Schema& schema);

    // Each of these is false if it would take too long to tell.
    bool takes_only_text(const std::string& name) const;
    bool takes(const std::string& name, const Json& value) const;
    bool takes_object(const Json& object) const;

    /// What one property takes may then depend on the others.
    bool has_alternatives() const;

private:
    struct Parts;
    std::shared_ptr<const Parts> parts_;
};

}  // namespace quern::grammar
