#include "graph/predictor.h"

#include <map>

#include "base/error.h"

namespace quern {

namespace {

NodeId wanted_rows_of(Graph& graph, NodeId id) {
    return graph.add({op::KeepWanted{}, {id}, graph.nodes[id].width, {graph.nodes[id].rows.of, true}});
}

}  // namespace

Graph cut_off(Graph& graph, NodeId first) {
    Graph tail{.nodes = {}, .caches = graph.caches, .slots = {}};
    std::map<NodeId, NodeId> new_ids;
    for (NodeId id = first; id < graph.size(); ++id) {
        Node node = graph.nodes[id];
        QUERN_ASSERT(slot_of(node.op) < 0);
        for (NodeId& input : node.inputs) {
            if (!new_ids.contains(input)) {
                QUERN_ASSERT(graph.nodes[input].inputs.empty());
                new_ids[input] = tail.add(graph.nodes[input]);
            }
            input = new_ids[input];
        }
        tail.output = new_ids[id] = tail.add(std::move(node));
    }
    graph.nodes.resize(first);
    int caches = 0;
    for (const Node& node : graph.nodes) caches = std::max(caches, cache_of(node.op) + 1);
    graph.caches.resize(caches);
    return tail;
}

void graft(Graph& graph, const Graph& predictor) {
    QUERN_ASSERT(graph.exports.empty() && predictor.caches.size() >= graph.caches.size());
    const bool has_cache = predictor.caches.size() > graph.caches.size();
    graph.caches = predictor.caches;
    graph.exports.push_back(has_cache ? graph.features : wanted_rows_of(graph, graph.features));
    const NodeId first = graph.size();
    for (Node node : predictor.nodes) {
        node.rows.of = Rows::Of::Drafts;
        for (NodeId& input : node.inputs) input += first;
        graph.add(std::move(node));
    }
    graph.exports.push_back(wanted_rows_of(graph, first + predictor.output));
}

bool predictor_has_cache(const Graph& graph) {
    return has_grafted_predictor(graph) && !graph.nodes[graph.exports[kFeaturesExport]].rows.wanted;
}

}  // namespace quern
