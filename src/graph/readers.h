#pragma once

#include <vector>

#include "graph/graph.h"

namespace quern {

/// By node, how many times it is an input or a result of the graph.
inline std::vector<int> count_readers(const Graph& graph) {
    std::vector<int> readers(graph.size());
    for (const NodeId id : graph.results()) ++readers[id];
    for (const Node& node : graph.nodes) {
        for (const NodeId input : node.inputs) ++readers[input];
    }
    return readers;
}

}  // namespace quern
