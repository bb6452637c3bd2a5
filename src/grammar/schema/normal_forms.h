// JSON Schema compares names by code point, so two that look the same may differ.
#pragma once

#include "grammar/schema/shapes.h"

namespace quern::grammar {

/// For a schema that nothing satisfies. Refuses it if it requires a name that it allows only in another Unicode normal
/// form, and otherwise returns.
void blame_normal_forms(const Conjunction& root, Shapes& shapes, Budget& budget);

}  // namespace quern::grammar
