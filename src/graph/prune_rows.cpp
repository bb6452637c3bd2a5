#include <algorithm>
#include <map>

#include "graph/passes.h"

namespace quern {

namespace {

/// Ordered so that the greater need covers the lesser.
enum class Need { Nothing, WantedRows, AllRows };

std::vector<Need> find_needs(const Graph& graph) {
    std::vector<Need> needs(graph.size(), Need::Nothing);
    const auto own_rows = [&](NodeId id) { return graph.nodes[id].rows.wanted ? Need::WantedRows : Need::AllRows; };
    needs[graph.output] = Need::WantedRows;
    for (const NodeId id : graph.exports) needs[id] = own_rows(id);
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        const Node& node = graph.nodes[id];
        if (writes_state(node.op)) needs[id] = own_rows(id);
        for (const NodeId input : node.inputs) needs[input] = std::max(needs[input], needs[id]);
    }
    return needs;
}

}  // namespace

Graph prune_rows(const Graph& graph) {
    const std::vector<Need> needs = find_needs(graph);
    Graph pruned;
    pruned.caches = graph.caches;
    pruned.slots = graph.slots;
    std::vector<NodeId> new_ids(graph.size());
    std::map<NodeId, NodeId> narrowed;  // an all-rows node's KeepWanted, made on first use

    int layer = 0;
    const auto wanted_rows_of = [&](NodeId id) {
        const Node& node = pruned.nodes[id];
        if (node.rows.wanted) return id;
        if (!narrowed.contains(id))
            narrowed[id] = pruned.add({op::KeepWanted{}, {id}, node.width, {node.rows.of, true}, layer});
        return narrowed[id];
    };

    for (NodeId id = 0; id < graph.size(); ++id) {
        if (needs[id] == Need::Nothing) continue;
        Node node = graph.nodes[id];
        layer = static_cast<int>(std::ranges::lower_bound(graph.layer_ends, id) - graph.layer_ends.begin());
        node.layer = layer;
        node.rows.wanted = needs[id] == Need::WantedRows;
        for (NodeId& input : node.inputs) input = node.rows.wanted ? wanted_rows_of(new_ids[input]) : new_ids[input];
        // A traced KeepWanted has just had its work done for it.
        new_ids[id] = std::holds_alternative<op::KeepWanted>(node.op) ? node.inputs[0] : pruned.add(std::move(node));
    }
    pruned.output = wanted_rows_of(new_ids[graph.output]);
    for (const NodeId id : graph.exports) pruned.exports.push_back(new_ids[id]);
    return pruned;
}

}  // namespace quern
