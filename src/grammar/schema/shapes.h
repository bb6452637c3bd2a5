// What schemas say together, once references are followed and alternatives are multiplied out.
#pragma once

#include <functional>
#include <vector>

#include "grammar/schema/keywords.h"

namespace quern::grammar {

/// Schemas that must all hold. With none, any value does.
using Conjunction = std::vector<const Keywords*>;

/// One way to satisfy a conjunction: by the keywords of these parts, leaving aside those that combine schemas.
struct Shape {
    /// An alternative that it took of a `oneOf`.
    struct Pick {
        const Keywords* owner;
        size_t index;
    };

    Conjunction parts;
    Limits limits;
    std::vector<Pick> picks;

    /// A list that holds all its values, or null.
    const std::vector<const Json*>* candidates() const;
    Conjunction item(size_t index) const;
    Conjunction property_names() const;
    /// `matches` says whether the name matches a pattern, if both dialects agree.
    Conjunction property(const std::string* name,
                         const std::function<std::optional<bool>(const Pattern&)>& matches) const;
    Conjunction property(const std::string& name, Budget& budget) const;
};

/// The strings of a shape.
struct Texts {
    Automaton automaton;
    Count length;
};

class Shapes {
public:
    explicit Shapes(Budget& budget) : budget_(budget) {}

    /// A value satisfies the conjunction if it has any of these shapes. Refuses a `oneOf` whose alternatives may
    /// overlap, and a keyword that cannot be enforced.
    std::vector<Shape> of(const Conjunction& schemas);

    bool admits(const Conjunction& schemas, const Json& value);
    bool admits(const Shape& shape, const Json& value);
    bool admits_text(const Conjunction& schemas, const std::string& text);
    Texts texts(const Shape& shape);

private:
    std::vector<Shape> expand(const Conjunction& schemas);
    std::vector<Shape> expand(std::vector<Shape> shapes, const Keywords& schema, int depth);
    void add(Shape& shape, const Keywords& part);
    void check_exclusive(const Shape& a, const Shape& b);
    bool is_void(const Shape& shape, int depth);
    bool is_void(const Conjunction& schemas, int depth);
    bool may_admit(const Shape& shape, const Json& value);
    bool fits(const Shape& shape, const std::string& text);
    const Automaton& automaton(const Format& format);

    Budget& budget_;
    std::map<std::string, Automaton> formats_;
};

}  // namespace quern::grammar
