#include <algorithm>

#include "graph/passes.h"
#include "graph/ranks/narrow.h"
#include "graph/ranks/needs.h"
#include "graph/ranks/rank_share.h"

namespace quern {

namespace {

/// The op that takes the features at some places of its input.
Op taking(const Features& places) {
    if (are_adjacent(places)) return op::Slice{places.front()};
    int size = static_cast<int>(places.size());
    for (int i = 1; i < std::ssize(places); ++i) {
        if (places[i] != places[i - 1] + 1) size = std::gcd(size, i);
    }
    std::vector<float> starts;
    for (size_t i = 0; i < places.size(); i += size) starts.push_back(static_cast<float>(places[i]));
    return op::Pick{size, make_constant(std::move(starts))};
}

/// Writes one rank's graph, node by node of the whole one.
class Sharder {
public:
    Sharder(const Graph& graph, std::span<const Division> divisions, const Needs& needs, int rank)
        : graph_(graph), divisions_(divisions), needs_(needs), rank_(rank), own_ids_(graph.size(), kAbsent) {
        Graph& own = share_.graph = {.nodes = {}, .caches = graph.caches, .slots = graph.slots};
        for (int cache = 0; cache < std::ssize(own.caches); ++cache)
            own.caches[cache].heads = static_cast<int>(needs.cached_heads(cache).size());
        for (SlotSpec& slot : own.slots) slot.heads = 0;
    }

    void add_node(NodeId id) {
        const Node& node = graph_.nodes[id];
        const Division& division = divisions_[id];
        if (const Features features = needs_.features(id); !features.empty()) own_ids_[id] = add_part(id, features);
        if (!division.is_summed) return;
        const int channel = add_channel({node.width, node.rows, division.holders, {}, /*is_sum=*/true});
        if (own_ids_[id] != kAbsent) add(op::Send{channel}, {own_ids_[id]}, 0, node);
        own_ids_[id] = add(op::Receive{channel}, {}, node.width, node);
    }

    void add_result(NodeId result, std::span<const Piece> pieces) {
        const Node& node = graph_.nodes[result];
        const NodeId whole = gather(node, pieces, {0});
        const int channel = add_channel({node.width, node.rows, {0}});
        share_.result_channels.push_back(channel);
        if (rank_ == 0) add(op::Send{channel}, {whole}, 0, node);
    }

    RankShare finish() && {
        if (share_.graph.size() > 0) share_.graph = fuse(std::move(share_.graph));
        return std::move(share_);
    }

private:
    static constexpr int kAbsent = -1;

    NodeId add(Op op, std::vector<NodeId> inputs, int width, const Node& like) {
        return share_.graph.output = share_.graph.add({std::move(op), std::move(inputs), width, like.rows, like.layer});
    }

    int add_channel(RankShare::Channel channel) {
        share_.channels.push_back(std::move(channel));
        return static_cast<int>(share_.channels.size()) - 1;
    }

    /// Just these features of a node, of which the rank may have more.
    NodeId own_copy(NodeId id, Features features) {
        const NodeId own = own_ids_[id];
        const auto width = static_cast<int>(features.size());
        if (width == share_.graph.nodes[own].width) return own;
        if (divisions_[id].kind != Division::Kind::Terms) {
            const Features held = needs_.features(id);
            for (int& feature : features)
                feature = static_cast<int>(std::ranges::lower_bound(held, feature) - held.begin());
        }
        return add(taking(features), {own}, width, graph_.nodes[id]);
    }

    /// Joins the pieces on each of the `takers`. A rank sends all its own before it waits for any.
    NodeId gather(const Node& like, std::span<const Piece> pieces, const std::vector<int>& takers) {
        std::vector<NodeId> parts;
        std::vector<int> channels;
        for (const auto& [source, maker, first, end] : pieces) {
            std::vector<int> receivers = takers;
            std::erase(receivers, maker);
            channels.push_back(add_channel({end - first, like.rows, {maker}, receivers}));
            parts.push_back(maker == rank_ ? own_copy(source, features_from(first, end)) : kAbsent);
            if (maker == rank_ && !receivers.empty()) add(op::Send{channels.back()}, {parts.back()}, 0, like);
        }
        if (std::ranges::count(takers, rank_) == 0) return kAbsent;
        for (size_t i = 0; i < parts.size(); ++i) {
            if (parts[i] == kAbsent)
                parts[i] = add(op::Receive{channels[i]}, {}, pieces[i].end - pieces[i].first, like);
        }
        return parts.size() > 1 ? add(op::Join{}, parts, like.width, like) : parts.front();
    }

    NodeId gather_everywhere(NodeId id, const Cuts& cuts) {
        return gather(graph_.nodes[id], pieces_of(id, cuts), features_from(0, static_cast<int>(cuts.size()) - 1));
    }

    NodeId add_part(NodeId id, const Features& features) {
        const Node& node = graph_.nodes[id];
        if (const Cuts& cuts = divisions_[id].gathered; !cuts.empty())
            return add(node.op, {gather_everywhere(node.inputs[0], cuts)}, node.width, node);
        const std::vector<Features> read = needs_.inputs(id);
        std::vector<NodeId> inputs;
        for (size_t i = 0; i < read.size(); ++i) {
            if (!read[i].empty()) inputs.push_back(own_copy(node.inputs[i], read[i]));
        }
        // A Join or an addition may be left with one input, and a Slice has had its work done.
        if (std::holds_alternative<op::Slice>(node.op) || (inputs.size() == 1 && read.size() > 1))
            return inputs.front();
        if (!divisions_[id].cuts.empty()) return add(term_of(node.op, divisions_[id], rank_), inputs, node.width, node);

        const int width = node.width > 0 ? static_cast<int>(features.size()) : 0;
        if (const int slot = slot_of(node.op); slot >= 0) {
            SlotSpec& spec = share_.graph.slots[slot] = graph_.slots[slot];
            if (std::holds_alternative<op::Recur>(node.op)) {
                spec.heads = width / spec.columns;
            } else {
                spec.columns = width;
            }
        }
        return add(narrower_.narrow(graph_, node, features, read.empty() ? Features() : read[0]), inputs, width, node);
    }

    const Graph& graph_;
    std::span<const Division> divisions_;
    const Needs& needs_;
    int rank_;
    std::vector<NodeId> own_ids_;  // by node of the whole graph; a sum's is that of its Receive
    Narrower narrower_;
    RankShare share_;
};

}  // namespace

RankShare shard(const Graph& graph, std::span<const double> shares, int rank) {
    const std::vector<Division> divisions = divide(graph, shares);
    std::vector<Piece> pieces;
    for (const NodeId result : graph.results())
        std::ranges::copy(cut_result(graph, divisions, shares, result), std::back_inserter(pieces));
    const Needs needs(graph, divisions, pieces, rank);
    Sharder sharder(graph, divisions, needs, rank);
    for (NodeId id = 0; id < graph.size(); ++id) sharder.add_node(id);
    for (const NodeId result : graph.results())
        sharder.add_result(result, cut_result(graph, divisions, shares, result));
    return std::move(sharder).finish();
}

}  // namespace quern
