#include <map>
#include <utility>

#include "graph/passes.h"

namespace quern {

namespace {

/// How a mixture's weights are made from the residual stream.
struct Router {
    NodeId mixture;
    NodeId stream;
    std::vector<Node> chain;  // each reads only the one before
};

bool is_link(const Node& node) {
    return node.inputs.size() == 1 &&
           (std::holds_alternative<op::Route>(node.op) || std::holds_alternative<op::Linear>(node.op) ||
            std::holds_alternative<op::Norm>(node.op) || std::holds_alternative<op::Elementwise>(node.op));
}

std::vector<Router> find_routers(const Graph& graph) {
    std::vector<Router> routers;
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (!std::holds_alternative<op::Experts>(graph.nodes[id].op)) continue;
        Router router{id, graph.nodes[id].inputs[1], {}};
        for (; is_link(graph.nodes[router.stream]); router.stream = graph.nodes[router.stream].inputs[0])
            router.chain.insert(router.chain.begin(), graph.nodes[router.stream]);
        routers.push_back(std::move(router));
    }
    return routers;
}

}  // namespace

Graph guess_experts(Graph graph) {
    std::map<NodeId, Router> guesses;  // by the mixture that gets one
    const std::vector<Router> routers = find_routers(graph);
    for (size_t i = 1; i < routers.size(); ++i) {
        const Node& now = graph.nodes[routers[i - 1].stream];
        const Node& later = graph.nodes[routers[i].stream];
        if (routers[i].chain.empty() || now.width != later.width || now.rows != later.rows ||
            now.rows != graph.nodes[routers[i - 1].mixture].rows)
            continue;
        guesses[routers[i - 1].mixture] = {routers[i].mixture, routers[i - 1].stream, routers[i].chain};
    }

    std::vector<NodeId> new_ids;
    for (Node& node : std::exchange(graph.nodes, {})) {
        for (NodeId& input : node.inputs) input = new_ids[input];
        if (const auto guess = guesses.find(static_cast<NodeId>(new_ids.size())); guess != guesses.end()) {
            NodeId last = new_ids[guess->second.stream];
            for (const Node& link : guess->second.chain)
                last = graph.add({link.op, {last}, link.width, link.rows, node.layer});
            node.inputs.push_back(last);
        }
        new_ids.push_back(graph.add(std::move(node)));
    }
    graph.renumber_results(new_ids);
    return graph;
}

}  // namespace quern
