#pragma once

#include <vector>

#include "graph/memory_plan.h"

namespace quern {

/// How many earlier lengths a sequence can keep as places to go back to.
constexpr int kMostSnapshots = 4;

/// The most that the state must ever hold.
struct StateLimits {
    BatchLimits batch;
    int context = 0;
    int sequences = 1;
    int images = 0;  ///< For each sequence.
};

/// A graph's state as counts of pages, on which the manager and the back end agree.
struct StateLayout {
    static StateLayout of(const Graph& graph, const StateLimits& limits);

    /// Caches whose rows come and go together. One page holds its positions for all of them.
    struct Group {
        CacheSpec::Of of = CacheSpec::Of::Sequence;
        int window = 0;
        int pages = 0;
    };
    std::vector<Group> groups;
    std::vector<int> group_of_cache;
    /// A slot holds all the recurrent state of one sequence at one length. 0 for a graph that has none.
    int slots = 0;
};

}  // namespace quern
