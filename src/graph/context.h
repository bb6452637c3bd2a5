// Some models turn their heads at other rates in a long context. Keys are cached once they are turned, so the choice is
// made at load, for every sequence.
#pragma once

#include "graph/graph.h"

namespace quern {

/// Whether `fit_to_context` changes anything.
bool is_long_context(const Graph& graph, int context);

Graph fit_to_context(Graph graph, int context);

}  // namespace quern
