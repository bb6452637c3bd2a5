#include "jinja/access.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "jinja/builtins.h"

namespace quern::jinja {

namespace {

using Kind = Value::Kind;

bool is_indexable(const Value& value) {
    return value.is(Kind::Text) || (value.is(Kind::List) && value.list().is_indexable());
}

/// What Python's `getattr` finds.
std::optional<Value> python_attribute(Budget& budget, const Value& subject, std::string_view name) {
    if (subject.is(Kind::Namespace)) {
        const Value* found = subject.attributes().find_name(name);
        return found == nullptr ? std::nullopt : std::optional(*found);
    }
    if (subject.is(Kind::Object) && subject.object().attribute) {
        Value found = subject.object().attribute(name);
        return found.is(Kind::Undefined) ? std::nullopt : std::optional(std::move(found));
    }
    return find_method(budget, subject, name);
}

/// What Python's `subject[key]` finds.
std::optional<Value> python_item(Budget& budget, const Value& subject, const Value& key) {
    if (subject.is(Kind::Dict) && is_hashable(budget, key)) {
        const Value* found = subject.dict().find(key);
        return found == nullptr ? std::nullopt : std::optional(*found);
    }
    if (!is_indexable(subject) || !key.is_integral()) return std::nullopt;
    const auto length = static_cast<int64_t>(length_of(subject));
    const int64_t index = key.index() + (key.index() < 0 ? length : 0);
    if (index < 0 || index >= length) return std::nullopt;
    if (subject.is(Kind::List)) return subject.list()[index];
    const Character character = subject.text().at(subject.text().offset_of(index));
    return subject.text().slice(character.begin, character.end);
}

/// The indices start, start + step, ... up to but without stop.
struct Stride {
    int64_t start;
    int64_t stop;
    int64_t step;

    bool covers(int64_t index) const { return step > 0 ? index < stop : index > stop; }
};

Stride resolve_slice(int64_t length, const Value& start, const Value& stop, const Value& step) {
    const int64_t stride = step.is(Kind::None) ? 1 : step.index();
    if (stride == 0) fail("a slice's step cannot be zero");
    const int64_t lowest = stride > 0 ? 0 : -1;
    const int64_t highest = lowest + length;
    const auto resolve = [&](const Value& bound, int64_t omitted) {
        if (bound.is(Kind::None)) return omitted;
        return std::clamp(bound.index() + (bound.index() < 0 ? length : 0), lowest, highest);
    };
    return {resolve(start, stride > 0 ? lowest : highest), resolve(stop, stride > 0 ? highest : lowest), stride};
}

Text slice_text(const Text& text, const Stride& stride) {
    if (!stride.covers(stride.start)) return text.blank();
    if (stride.step == 1) return text.slice(text.offset_of(stride.start), text.offset_of(stride.stop));
    Text result = text.blank();
    Character character = text.at(text.offset_of(stride.start));
    const int64_t direction = stride.step > 0 ? 1 : -1;
    for (int64_t index = stride.start;; index += direction) {
        if ((index - stride.start) % stride.step == 0) result.append(text, character);
        if (!stride.covers(index + direction)) return result;
        character = direction > 0 ? text.at(character.end) : text.before(character.begin);
    }
}

}  // namespace

Value attribute_of(Budget& budget, const Value& subject, std::string_view name) {
    subject.require_defined();
    if (std::optional<Value> attribute = python_attribute(budget, subject, name)) return *std::move(attribute);
    const Value* entry = subject.is(Kind::Dict) ? subject.dict().find_name(name) : nullptr;
    return entry == nullptr ? Undefined{name} : *entry;
}

Value item_of(Budget& budget, const Value& subject, const Value& key, std::string_view label) {
    subject.require_defined();
    std::optional<Value> item = python_item(budget, subject, key);
    if (!item && key.is(Kind::Text)) item = python_attribute(budget, subject, key.text().view());
    return item ? *std::move(item) : Undefined{label};
}

Value slice_of(Budget& budget, const Value& subject, const Value& start, const Value& stop, const Value& step) {
    if (!is_indexable(subject)) subject.fail_expected("a string or list to slice");
    const Stride stride = resolve_slice(static_cast<int64_t>(length_of(subject)), start, stop, step);
    if (subject.is(Kind::Text)) return slice_text(subject.text(), stride);
    List part(budget, subject.list().type());
    for (int64_t index = stride.start; stride.covers(index); index += stride.step) part.add(subject.list()[index]);
    return part;
}

Value items_of(Budget& budget, const Value& subject) {
    switch (subject.kind()) {
        case Kind::Undefined: return List(budget);
        case Kind::Dict: return subject.dict().view(List::Type::Keys);
        case Kind::List:
            if (subject.list().type() == List::Type::Generator) return subject.list().draw(SIZE_MAX);
            return subject;
        case Kind::Text: {
            List characters(budget);
            for (const Character character : subject.text()) {
                Text one(budget);
                one.append(subject.text(), character);
                characters.add(std::move(one));
            }
            return characters;
        }
        default: subject.fail_expected("something to iterate over");
    }
}

size_t length_of(const Value& subject) {
    if (subject.is(Kind::Undefined)) return 0;
    if (subject.is(Kind::Text)) return subject.text().length();
    if (subject.is(Kind::Dict)) return subject.dict().size();
    if (subject.is(Kind::List) && subject.list().type() != List::Type::Generator) return subject.list().size();
    subject.fail_expected("something with a length");
}

}  // namespace quern::jinja
