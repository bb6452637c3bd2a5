#include "graph/memory_plan.h"

#include <algorithm>
#include <array>

#include "base/rounding.h"

namespace quern {

namespace {

constexpr size_t kLine = 16;  // floats in a cache line

/// For each node, the last node that reads its result, directly or through a Slice.
std::vector<NodeId> find_last_readers(const Graph& graph) {
    std::vector<NodeId> last(graph.size());
    if (graph.size() == 0) return last;
    for (const NodeId id : graph.results()) last[id] = graph.size();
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

/// Shares out the stretch that each row of one kind has.
struct RowSpace {
    size_t allocate(NodeId id, int width, NodeId last_reader) {
        std::erase_if(alive, [id](const Allocation& allocation) { return allocation.last_reader < id; });
        const size_t length = round_up<size_t>(width, kLine);
        size_t begin = 0;
        auto next = alive.begin();
        for (; next != alive.end() && next->begin < begin + length; ++next) begin = next->end;
        alive.insert(next, {begin, begin + length, last_reader});
        size = std::max(size, begin + length);
        return begin;
    }

    /// An odd number of lines: rows a power of two apart would compete for the same cache sets.
    size_t stride() const { return size == 0 ? 0 : (size / kLine | 1) * kLine; }

    std::vector<Allocation> alive;  // by address
    size_t size = 0;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, BatchLimits limits) {
    const std::vector<NodeId> last_readers = find_last_readers(graph);
    std::array<RowSpace, Rows::kKinds> spaces;
    std::vector<size_t> in_row;  // by node
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        const auto* slice = std::get_if<op::Slice>(&node.op);
        in_row.push_back(slice != nullptr ? in_row[node.inputs[0]] + slice->offset
                                          : spaces[node.rows.index()].allocate(id, node.width, last_readers[id]));
    }

    MemoryPlan plan;
    std::array<size_t, Rows::kKinds> starts{};
    for (const Rows::Of of : {Rows::Of::Tokens, Rows::Of::SightedTokens, Rows::Of::Drafts, Rows::Of::Patches}) {
        if (of == Rows::Of::Patches) plan.patches_offset = plan.arena_size;
        for (const Rows rows : {Rows{of, false}, Rows{of, true}}) {
            starts[rows.index()] = plan.arena_size;
            plan.arena_size += spaces[rows.index()].stride() * limits.of(rows);
        }
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
        const int kind = graph.nodes[id].rows.index();
        plan.places.push_back({starts[kind] + in_row[id], spaces[kind].stride()});
    }
    return plan;
}

}  // namespace quern
