#include "graph/split.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

namespace quern {

namespace {

bool is_in_tower(const Node& node) { return node.rows.of == Rows::Of::Patches; }

Graph without_nodes_or_state(const Graph& graph) {
    Graph share{.nodes = {}, .caches = graph.caches, .slots = graph.slots};
    for (CacheSpec& cache : share.caches) cache.heads = 0;
    for (SlotSpec& slot : share.slots) slot.heads = 0;
    return share;
}

class Splitter {
public:
    Splitter(const Graph& graph, std::span<const int> devices, int device_count)
        : graph_(graph), devices_(devices), is_sent_(graph.size()) {
        result_.shares.assign(device_count, without_nodes_or_state(graph));
        for (const NodeId id : graph.results()) is_sent_[id] = true;
        for (NodeId id = 0; id < graph.size(); ++id) {
            for (const NodeId input : graph.nodes[id].inputs) {
                if (devices[input] != devices[id]) is_sent_[input] = true;
            }
        }
    }

    void place(NodeId id, int tower_part) {
        const int device = devices_[id];
        std::vector<SplitGraph::Turn>& turns = result_.turns;
        if (turns.empty() || turns.back().device != device || turns.back().tower_part != tower_part)
            turns.push_back({device, result_.shares[device].size(), 0, tower_part});

        Node node = graph_.nodes[id];
        for (NodeId& input : node.inputs) input = copy_here(input);
        claim_state(node.op, result_.shares[device]);
        const NodeId own = copies_[{id, device}] = append(std::move(node));
        if (!is_sent_[id]) return;
        channel_of_[id] = static_cast<int>(uses_.size());
        uses_.push_back({id, turn(), turn()});
        append({op::Send{channel_of_[id]}, {own}, 0, graph_.nodes[id].rows});
    }

    SplitGraph finish(BatchLimits limits) && {
        for (const NodeId id : graph_.results()) {
            result_.result_channels.push_back(channel_of_.at(id));
            uses_[channel_of_.at(id)].last_turn = std::numeric_limits<int>::max();
        }
        std::vector<Use> occupants;  // by box
        for (const Use& use : uses_) {
            const Node& node = graph_.nodes[use.node];
            // Steps of tokens come between a tower's parts, so the two never share a box.
            const auto free = std::ranges::find_if(occupants, [&](const Use& other) {
                return other.last_turn < use.first_turn && is_in_tower(graph_.nodes[other.node]) == is_in_tower(node);
            });
            const auto box = static_cast<size_t>(free - occupants.begin());
            occupants.resize(std::max(occupants.size(), box + 1));
            occupants[box] = use;
            result_.box_floats.resize(occupants.size());
            result_.box_floats[box] =
                std::max(result_.box_floats[box], static_cast<size_t>(node.width) * limits.of(node.rows));
            result_.channels.push_back({node.width, static_cast<int>(box)});
        }
        return std::move(result_);
    }

private:
    struct Use {
        NodeId node = 0;
        int first_turn = 0;
        int last_turn = 0;
    };

    int turn() const { return static_cast<int>(result_.turns.size()) - 1; }

    NodeId append(Node node) {
        SplitGraph::Turn& turn = result_.turns.back();
        Graph& share = result_.shares[turn.device];
        turn.kinds.set(node.rows.index());
        share.output = share.add(std::move(node));
        turn.end = share.size();
        return share.output;
    }

    /// A device receives a value once, however many of its nodes read it.
    NodeId copy_here(NodeId id) {
        const auto [copy, is_new] = copies_.try_emplace({id, result_.turns.back().device});
        if (is_new) {
            uses_[channel_of_.at(id)].last_turn = turn();
            copy->second = append({op::Receive{channel_of_.at(id)}, {}, graph_.nodes[id].width, graph_.nodes[id].rows});
        }
        return copy->second;
    }

    void claim_state(const Op& op, Graph& share) const {
        if (const int cache = cache_of(op); cache >= 0) share.caches[cache] = graph_.caches[cache];
        if (const int slot = slot_of(op); slot >= 0) share.slots[slot] = graph_.slots[slot];
    }

    const Graph& graph_;
    std::span<const int> devices_;
    std::vector<bool> is_sent_;
    std::map<std::pair<NodeId, int>, NodeId> copies_;  // by node and device
    std::map<NodeId, int> channel_of_;
    std::vector<Use> uses_;  // by channel
    SplitGraph result_;
};

}  // namespace

SplitGraph split(const Graph& graph, std::span<const int> devices, int device_count, BatchLimits limits,
                 int tower_parts) {
    // Only caches lead from the tower to the tokens, so all its nodes can come first.
    std::vector<NodeId> order(graph.size());
    std::iota(order.begin(), order.end(), 0);
    const auto tower_size =
        std::stable_partition(order.begin(), order.end(), [&](NodeId id) { return is_in_tower(graph.nodes[id]); }) -
        order.begin();
    Splitter splitter(graph, devices, device_count);
    for (int i = 0; i < graph.size(); ++i)
        splitter.place(order[i], i < tower_size ? static_cast<int>(int64_t{i} * tower_parts / tower_size) : -1);
    return std::move(splitter).finish(limits);
}

}  // namespace quern
