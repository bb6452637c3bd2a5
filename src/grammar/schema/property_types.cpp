#include <nlohmann/json.hpp>

#include "grammar/builder.h"
#include "grammar/schema/shapes.h"

namespace quern::grammar {

namespace {

bool is_shown(const std::function<bool(Shapes&, Budget&)>& claim) {
    Budget budget = Budget::for_compiling();
    Shapes shapes(budget);
    try {
        return claim(shapes, budget);
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

struct PropertyTypes::Parts {
    explicit Parts(const Schema& schema) : json(schema.json) {
        Budget budget = Budget::for_compiling();
        keywords = read_keywords({json, schema.path, false}, budget);
        objects = Shapes(budget).of({&keywords.front()});
        std::erase_if(objects, [](const Shape& shape) { return !(shape.limits.types & kObject); });
    }

    /// Those that declare the property, if any do: the others merely do not forbid it.
    std::vector<Conjunction> schemas(const std::string& name, Budget& budget) const {
        const auto declares = [&](const Shape& shape) {
            return std::ranges::any_of(shape.parts,
                                       [&](const Keywords* part) { return part->properties.contains(name); });
        };
        const bool is_declared = std::ranges::any_of(objects, declares);
        std::vector<Conjunction> found;
        for (const Shape& shape : objects)
            if (!is_declared || declares(shape)) found.push_back(shape.property(name, budget));
        return found;
    }

    Json json;
    std::deque<Keywords> keywords;
    std::vector<Shape> objects;
};

PropertyTypes::PropertyTypes(const Schema& schema) : parts_(std::make_shared<const Parts>(schema)) {}

bool PropertyTypes::takes_only_text(const std::string& name) const {
    return is_shown([&](Shapes& shapes, Budget& budget) {
        Types types = 0;
        for (const Conjunction& schemas : parts_->schemas(name, budget)) {
            for (const Shape& shape : shapes.of(schemas)) {
                const std::vector<const Json*>* values = shape.candidates();
                const bool lists_texts = values && std::ranges::all_of(*values, &Json::is_string);
                types |= shape.limits.types & (lists_texts ? kString : kAnyType);
            }
        }
        return types == kString;
    });
}

bool PropertyTypes::takes(const std::string& name, const Json& value) const {
    return is_shown([&](Shapes& shapes, Budget& budget) {
        return std::ranges::any_of(parts_->schemas(name, budget),
                                   [&](const Conjunction& schemas) { return shapes.admits(schemas, value); });
    });
}

bool PropertyTypes::takes_object(const Json& object) const {
    return is_shown([&](Shapes& shapes, Budget& /*budget*/) {
        return std::ranges::any_of(parts_->objects, [&](const Shape& shape) { return shapes.admits(shape, object); });
    });
}

bool PropertyTypes::has_alternatives() const { return parts_->objects.size() > 1; }

}  // namespace quern::grammar
