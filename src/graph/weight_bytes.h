#pragma once

#include <cstddef>

#include "graph/graph.h"

namespace quern {

/// Of the matrices that a graph multiplies by or looks up in, as they are stored.
size_t matrix_bytes(const Graph& graph);
/// Without those that are only looked up in.
size_t multiplied_bytes(const Graph& graph);

}  // namespace quern
