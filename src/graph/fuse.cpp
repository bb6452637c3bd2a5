#include <numeric>
#include <utility>

#include "graph/passes.h"
#include "graph/readers.h"

namespace quern {

namespace {

// A rule rewrites nodes in place, and may leave others unused. `drop_unused` clears up after each rule.

bool has_effect(const Op& op) {
    return writes_state(op) || std::holds_alternative<op::Send>(op) || std::holds_alternative<op::Receive>(op);
}

/// Keeps the nodes that the results, the state or other ranks depend on, in the given order.
void drop_unused(Graph& graph, const std::vector<NodeId>& order) {
    std::vector<bool> used(graph.size());
    for (const NodeId id : graph.results()) used[id] = true;
    for (auto id = order.rbegin(); id != order.rend(); ++id) {
        if (has_effect(graph.nodes[*id].op)) used[*id] = true;
        if (!used[*id]) continue;
        for (const NodeId input : graph.nodes[*id].inputs) used[input] = true;
    }
    std::vector<Node> old_nodes = std::exchange(graph.nodes, {});
    std::vector<NodeId> new_ids(old_nodes.size());
    for (const NodeId id : order) {
        if (!used[id]) continue;
        for (NodeId& input : old_nodes[id].inputs) input = new_ids[input];
        new_ids[id] = graph.add(std::move(old_nodes[id]));
    }
    graph.renumber_results(new_ids);
}

void drop_unused(Graph& graph) {
    std::vector<NodeId> order(graph.size());
    std::iota(order.begin(), order.end(), 0);
    drop_unused(graph, order);
}

/// The chain that a node ends with, if it is of a kind that can have one.
std::vector<Step>* chain_of(Node& node) {
    if (auto* elementwise = std::get_if<op::Elementwise>(&node.op)) return &elementwise->steps;
    if (auto* linear = std::get_if<op::Linear>(&node.op)) return &linear->steps;
    return nullptr;
}

bool is_bare_linear(const Node& node) {
    const auto* linear = std::get_if<op::Linear>(&node.op);
    return linear != nullptr && linear->steps.empty();
}

/// Replaces each traced elementwise step by its producer with that step appended. The result stands where the step
/// stood, after every operand.
void extend_chains(Graph& graph) {
    const std::vector<int> readers = count_readers(graph);
    const auto can_extend = [&](NodeId id) { return readers[id] == 1 && chain_of(graph.nodes[id]) != nullptr; };
    for (Node& node : graph.nodes) {
        const auto* elementwise = std::get_if<op::Elementwise>(&node.op);
        if (elementwise == nullptr) continue;
        Step step = elementwise->steps.front();
        std::vector<NodeId> inputs = node.inputs;
        if (commutes(step.function) && !step.is_sparse && !can_extend(inputs.front()))
            std::swap(inputs.front(), inputs.back());
        if (!can_extend(inputs.front())) continue;

        node = graph.nodes[inputs.front()];
        if (step.reads_value()) {
            step.operand = static_cast<int>(node.inputs.size());
            node.inputs.push_back(inputs.back());
        }
        chain_of(node)->push_back(step);
    }
    drop_unused(graph);
}

/// Gate with up: a Linear whose last operand is another projection of its own input computes that one too.
void adopt_partners(Graph& graph) {
    const std::vector<int> readers = count_readers(graph);
    for (Node& node : graph.nodes) {
        auto* linear = std::get_if<op::Linear>(&node.op);
        if (linear == nullptr || node.inputs.size() < 2) continue;
        const Node& operand = graph.nodes[node.inputs.back()];
        if (readers[node.inputs.back()] > 1 || !is_bare_linear(operand) || operand.inputs[0] != node.inputs[0])
            continue;

        linear->partner = std::get<op::Linear>(operand.op).parts.front();
        node.inputs.pop_back();
        for (Step& step : linear->steps) {
            if (step.operand == static_cast<int>(node.inputs.size())) step.operand = Step::kPartner;
        }
    }
    drop_unused(graph);
}

/// Q, K and V: bare Linears of one input become Slices of a single wide one.
void join_siblings(Graph& graph) {
    const int count = graph.size();
    std::vector<std::vector<NodeId>> siblings(count);  // by input
    for (NodeId id = 0; id < count; ++id) {
        if (is_bare_linear(graph.nodes[id])) siblings[graph.nodes[id].inputs[0]].push_back(id);
    }
    std::vector<NodeId> order;
    for (NodeId id = 0; id < count; ++id) {
        if (is_bare_linear(graph.nodes[id]) && siblings[graph.nodes[id].inputs[0]].size() > 1) {
            const NodeId input = graph.nodes[id].inputs[0];
            const NodeId joined = graph.add({op::Linear{}, {input}, 0, graph.nodes[id].rows, graph.nodes[id].layer});
            for (const NodeId sibling_id : siblings[input]) {
                Node& sibling = graph.nodes[sibling_id];
                Node& wide = graph.nodes[joined];
                std::get<op::Linear>(wide.op).parts.push_back(std::get<op::Linear>(sibling.op).parts.front());
                sibling.op = op::Slice{wide.width};
                sibling.inputs = {joined};
                wide.width += sibling.width;
            }
            order.push_back(joined);
        }
        order.push_back(id);
    }
    drop_unused(graph, order);
}

/// A norm that feeds only a Linear runs as that Linear quantizes its input, and is never written out.
void absorb_norms(Graph& graph) {
    const std::vector<int> readers = count_readers(graph);
    for (Node& node : graph.nodes) {
        auto* linear = std::get_if<op::Linear>(&node.op);
        if (linear == nullptr || readers[node.inputs[0]] > 1) continue;
        const Node& input = graph.nodes[node.inputs[0]];
        if (const auto* norm = std::get_if<op::Norm>(&input.op)) {
            linear->norm = *norm;
            node.inputs[0] = input.inputs[0];
        }
    }
    drop_unused(graph);
}

}  // namespace

Graph fuse(Graph graph) {
    extend_chains(graph);
    adopt_partners(graph);
    join_siblings(graph);
    absorb_norms(graph);
    return graph;
}

}  // namespace quern
