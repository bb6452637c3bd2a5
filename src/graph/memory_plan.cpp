#include "graph/memory_plan.h"

#include <algorithm>

#include "base/rounding.h"

namespace quern {

namespace {

/// Whole cache lines, and an odd number of them: rows a power of two apart would compete for the same cache sets.
size_t row_stride(int width) {
    constexpr size_t kLine = 16;
    return (divide_up<size_t>(width, kLine) | 1) * kLine;
}

/// For each node, the last node that reads its result, directly or through a Slice.
std::vector<NodeId> find_last_readers(const Graph& graph) {
    std::vector<NodeId> last(graph.size());
    last[graph.output] = graph.size();
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        const Node& node = graph.nodes[id];
        const NodeId reader = std::holds_alternative<op::Slice>(node.op) ? last[id] : id;
        for (const NodeId input : node.inputs) last[input] = std::max(last[input], reader);
    }
    return last;
}

struct Allocation {
    size_t begin;
    size_t end;
    NodeId last_reader;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, BatchLimits limits) {
    const std::vector<NodeId> last_readers = find_last_readers(graph);
    MemoryPlan plan;
    std::vector<Allocation> alive;  // by address
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        if (const auto* slice = std::get_if<op::Slice>(&node.op)) {
            const MemoryPlan::Place whole = plan.places[node.inputs[0]];
            plan.places.push_back({whole.offset + slice->offset, whole.stride});
            continue;
        }
        std::erase_if(alive, [id](const Allocation& allocation) { return allocation.last_reader < id; });

        const size_t stride = node.width > 0 ? row_stride(node.width) : 0;
        const size_t size = stride * limits.of(node.rows);
        size_t begin = 0;
        auto next = alive.begin();
        for (; next != alive.end() && next->begin < begin + size; ++next) begin = next->end;
        alive.insert(next, {begin, begin + size, last_readers[id]});
        plan.places.push_back({begin, stride});
        plan.arena_size = std::max(plan.arena_size, begin + size);
    }
    return plan;
}

}  // namespace quern
