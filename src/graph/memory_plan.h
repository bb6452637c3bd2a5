#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace quern {

/// The largest batch that a step may hold.
struct BatchLimits {
    int rows = 0;
    int wanted_rows = 0;
    int patches = 0;
    int guesses = 0;  ///< The wanted drafts. 0 without a predictor.

    int of(Rows kind) const {
        if (kind.of == Rows::Of::Patches) return patches;
        if (kind.of == Rows::Of::Drafts && (kind.wanted || guesses == 0)) return guesses;
        return kind.wanted ? wanted_rows : rows;
    }
};

/// Where each node's result lives in one arena, counted in floats. Results that are never alive together share space,
/// and a node's result never overlaps its inputs.
///
/// Each row has a stretch of the arena to itself, for all its results. So a row may run ahead of the others through
/// any number of ops that treat rows alone, and a small batch touches little memory.
struct MemoryPlan {
    struct Place {
        size_t offset = 0;
        size_t stride = 0;  ///< From one row to the next.
    };
    std::vector<Place> places;  ///< By node.
    size_t arena_size = 0;
    size_t patches_offset = 0;  ///< The patches' results lie from here to the end.
};

MemoryPlan plan_memory(const Graph& graph, BatchLimits limits);

}  // namespace quern
