// Every value flows down the pipeline, so that no stage ever waits for a later one. For that, a stage has its own copy
// of each cache that it attends to, whichever layer fills it.
#include <algorithm>
#include <set>

#include "graph/passes.h"
#include "graph/ranks/rank_share.h"
#include "graph/split.h"

namespace quern {

namespace {

/// Such a value is cheaper to make again than to send.
bool is_made_anywhere(const Node& node) {
    return std::holds_alternative<op::Angles>(node.op) || std::holds_alternative<op::Sharpness>(node.op) ||
           std::holds_alternative<op::Strength>(node.op);
}

std::vector<int> find_stages(const Graph& graph, std::span<const int> layers_by_stage) {
    const int last = static_cast<int>(layers_by_stage.size()) - 1;
    std::vector<int> by_layer;
    for (int stage = 0; stage <= last; ++stage) by_layer.insert(by_layer.end(), layers_by_stage[stage], stage);
    by_layer.push_back(last);

    std::vector<int> stages(graph.size());
    for (const NodeId id : graph.results()) stages[id] = last;
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        if (is_made_anywhere(node)) continue;
        stages[id] = std::max(stages[id], by_layer[node.layer]);
        for (const NodeId input : node.inputs) stages[id] = std::max(stages[id], stages[input]);
    }
    return stages;
}

/// By node, all the stages that compute it.
std::vector<std::set<int>> find_copies(const Graph& graph, std::span<const int> stages) {
    std::vector<std::set<int>> copies(graph.size());
    std::vector<std::set<int>> attending(graph.caches.size());  // since the cache's latest Store
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
        const Node& node = graph.nodes[id];
        if (std::holds_alternative<op::Store>(node.op)) {
            copies[id].swap(attending[cache_of(node.op)]);
        } else if (cache_of(node.op) >= 0) {
            attending[cache_of(node.op)].insert(stages[id]);
        }
        if (copies[id].empty()) copies[id] = {stages[id]};
        for (const NodeId input : node.inputs) {
            if (is_made_anywhere(graph.nodes[input])) copies[input].insert(copies[id].begin(), copies[id].end());
        }
    }
    return copies;
}

struct PlacedGraph {
    Graph graph;
    std::vector<int> ranks{};  // by node
};

PlacedGraph place(const Graph& graph, std::span<const int> layers_by_stage) {
    const std::vector<std::set<int>> copies = find_copies(graph, find_stages(graph, layers_by_stage));
    PlacedGraph placed{graph};
    placed.graph.nodes.clear();
    std::vector<NodeId> first_copies;
    for (NodeId id = 0; id < graph.size(); ++id) {
        first_copies.push_back(placed.graph.size());
        for (const int stage : copies[id]) {
            Node node = graph.nodes[id];
            for (NodeId& input : node.inputs) {
                const std::set<int>& made = copies[input];
                const auto own = made.contains(stage) ? std::distance(made.begin(), made.find(stage)) : 0;
                input = first_copies[input] + static_cast<int>(own);
            }
            placed.graph.add(std::move(node));
            placed.ranks.push_back(rank_of_stage(stage, static_cast<int>(layers_by_stage.size())));
        }
    }
    placed.graph.renumber_results(first_copies);
    return placed;
}

}  // namespace

RankShare cut_layers(const Graph& graph, std::span<const int> layers_by_stage, int rank) {
    const auto ranks = static_cast<int>(layers_by_stage.size());
    const PlacedGraph placed = place(fuse(graph), layers_by_stage);
    SplitGraph pieces = split(placed.graph, placed.ranks, ranks, {}, /*tower_parts=*/1);
    std::vector<RankShare::Channel> channels(pieces.channels.size());
    for (int other = 0; other < ranks; ++other) {
        for (const Node& node : pieces.shares[other].nodes) {
            if (const auto* receive = std::get_if<op::Receive>(&node.op))
                channels[receive->channel].receivers.push_back(other);
            if (const auto* send = std::get_if<op::Send>(&node.op)) {
                RankShare::Channel& channel = channels[send->channel];
                channel.width = pieces.channels[send->channel].width;
                channel.rows = node.rows;
                channel.senders = {other};
            }
        }
    }
    return {std::move(pieces.shares[rank]), std::move(channels), std::move(pieces.result_channels)};
}

}  // namespace quern
