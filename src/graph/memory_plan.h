#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace quern {

/// The largest batch that a step may hold.
struct BatchLimits {
    int rows = 0;
    int wanted_rows = 0;

    int of(Rows kind) const { return kind == Rows::All ? rows : wanted_rows; }
};

/// Where each node's result lives in one arena, counted in floats. Results that are never alive together share space,
/// and a node's result never overlaps its inputs.
struct MemoryPlan {
    struct Place {
        size_t offset = 0;
        size_t stride = 0;  ///< From one row to the next.
    };
    std::vector<Place> places;  ///< By node.
    size_t arena_size = 0;
};

MemoryPlan plan_memory(const Graph& graph, BatchLimits limits);

}  // namespace quern
