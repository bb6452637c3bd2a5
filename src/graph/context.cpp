#include "graph/context.h"

#include <algorithm>

namespace quern {

namespace {

bool changes(const Node& node, int context) {
    const auto* angles = std::get_if<op::Angles>(&node.op);
    return angles != nullptr && angles->long_frequencies && context > angles->short_context;
}

}  // namespace

bool is_long_context(const Graph& graph, int context) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) { return changes(node, context); });
}

Graph fit_to_context(Graph graph, int context) {
    for (Node& node : graph.nodes) {
        if (!changes(node, context)) continue;
        auto& angles = std::get<op::Angles>(node.op);
        angles.frequencies = angles.long_frequencies;
    }
    return graph;
}

}  // namespace quern
