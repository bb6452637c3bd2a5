#include <map>
#include <utility>

#include "graph/passes.h"

namespace quern {

namespace {

/// How a value is made from the residual stream.
struct Branch {
    NodeId stream;
    std::vector<Node> chain{};  // each reads only the one before
};

bool is_link(const Node& node) {
    return node.inputs.size() == 1 &&
           (std::holds_alternative<op::Route>(node.op) || std::holds_alternative<op::Linear>(node.op) ||
            std::holds_alternative<op::Norm>(node.op) || std::holds_alternative<op::Elementwise>(node.op));
}

Branch branch_to(const Graph& graph, NodeId value) {
    Branch branch{value};
    for (; is_link(graph.nodes[branch.stream]); branch.stream = graph.nodes[branch.stream].inputs[0])
        branch.chain.insert(branch.chain.begin(), graph.nodes[branch.stream]);
    return branch;
}

/// By mixture: the next one's router, on the stream that its own experts read.
std::map<NodeId, Branch> plan_guesses(const Graph& graph) {
    std::map<NodeId, Branch> guesses;
    for (NodeId id = 0, earlier = -1; id < graph.size(); ++id) {
        if (!std::holds_alternative<op::Experts>(graph.nodes[id].op)) continue;
        const NodeId guesser = std::exchange(earlier, id);
        if (guesser < 0) continue;
        Branch router = branch_to(graph, graph.nodes[id].inputs[1]);
        const Node& later = graph.nodes[router.stream];
        router.stream = branch_to(graph, graph.nodes[guesser].inputs[0]).stream;
        const Node& now = graph.nodes[router.stream];
        if (!router.chain.empty() && now.width == later.width && now.rows == graph.nodes[id].rows)
            guesses[guesser] = std::move(router);
    }
    return guesses;
}

}  // namespace

Graph guess_experts(Graph graph) {
    const std::map<NodeId, Branch> guesses = plan_guesses(graph);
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
