// Looking inside values, by the rules of Jinja's sandbox.
#pragma once

#include <cstddef>
#include <string_view>

#include "jinja/value.h"

namespace quern::jinja {

/// `subject.name`: a method before a key. `name` must outlive the rendering.
Value attribute_of(Budget& budget, const Value& subject, std::string_view name);
/// `subject[key]`: a key before a method. `label` names a missing item in errors, and must outlive the rendering.
Value item_of(Budget& budget, const Value& subject, const Value& key, std::string_view label = {});
/// `subject[start:stop:step]`, with none for a part left out.
Value slice_of(Budget& budget, const Value& subject, const Value& start, const Value& stop, const Value& step);

/// A list of what iterating over `subject` yields. This uses a generator up.
Value items_of(Budget& budget, const Value& subject);
size_t length_of(const Value& subject);

}  // namespace quern::jinja
