#pragma once

#include "graph/graph.h"

namespace quern {

/// Whether two graphs as families trace them compute the same, given that matrices of one name and shape hold the same
/// values.
bool computes_the_same(const Graph& a, const Graph& b);

}  // namespace quern
