#include <map>

#include "graph/passes.h"

namespace quern {

namespace {

/// Ordered so that the greater need covers the lesser.
enum class Need { Nothing, WantedRows, AllRows };

std::vector<Need> find_needs(const Graph& graph) {
    std::vector<Need> needs(graph.size(), Need::Nothing);
    needs[graph.output] = Need::WantedRows;
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        const Node& node = graph.nodes[id];
        if (std::holds_alternative<op::Store>(node.op)) needs[id] = Need::AllRows;
        for (const NodeId input : node.inputs) needs[input] = std::max(needs[input], needs[id]);
    }
    return needs;
}

}  // namespace

Graph prune_rows(const Graph& graph) {
    const std::vector<Need> needs = find_needs(graph);
    Graph pruned;
    pruned.caches = graph.caches;
    std::vector<NodeId> new_ids(graph.size());
    std::map<NodeId, NodeId> narrowed;  // an all-rows node's KeepWanted, made on first use

    const auto with_rows = [&](NodeId old_id, Rows rows) {
        const NodeId id = new_ids[old_id];
        if (pruned.nodes[id].rows == rows) return id;
        if (!narrowed.contains(id)) narrowed[id] = pruned.add({op::KeepWanted{}, {id}, pruned.nodes[id].width, rows});
        return narrowed[id];
    };

    for (NodeId id = 0; id < graph.size(); ++id) {
        if (needs[id] == Need::Nothing) continue;
        Node node = graph.nodes[id];
        node.rows = needs[id] == Need::AllRows ? Rows::All : Rows::Wanted;
        for (NodeId& input : node.inputs) input = with_rows(input, node.rows);
        new_ids[id] = pruned.add(std::move(node));
    }
    pruned.output = with_rows(graph.output, Rows::Wanted);
    return pruned;
}

}  // namespace quern
