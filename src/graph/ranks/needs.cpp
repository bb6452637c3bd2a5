#include "graph/ranks/needs.h"

#include <algorithm>
#include <set>
#include <utility>

namespace quern {

namespace {

Features marked(const std::vector<bool>& marks) {
    Features features;
    for (int i = 0; i < std::ssize(marks); ++i) {
        if (marks[i]) features.push_back(i);
    }
    return features;
}

bool touches_run(const std::vector<bool>& marks, int run, int size) {
    const auto first = marks.begin() + ptrdiff_t{run} * size;
    return std::find(first, first + size, true) != first + size;
}

void mark_run(std::vector<bool>& marks, int run, int size) {
    std::fill_n(marks.begin() + ptrdiff_t{run} * size, size, true);
}

Features picked(const op::Pick& pick, const Features& own) {
    std::set<int> features;
    for (const int run : runs_in(own, pick.size)) {
        for (int i = 0; i < (pick.repeats ? 1 : pick.size); ++i)
            features.insert(static_cast<int>((*pick.starts)[run]) + i);
    }
    return {features.begin(), features.end()};
}

}  // namespace

Needs::Needs(const Graph& graph, std::span<const Division> divisions, std::span<const Piece> pieces, int rank)
    : graph_(graph), divisions_(divisions), rank_(rank) {
    for (const Node& node : graph.nodes) features_.emplace_back(node.width);
    for (const CacheSpec& cache : graph.caches) heads_.emplace_back(cache.heads);
    for (const Piece& piece : pieces) {
        if (piece.rank == rank) std::fill_n(features_[piece.node].begin() + piece.first, piece.end - piece.first, true);
    }
    // A cache that gains a head may widen an Attend that has been passed.
    for (bool has_grown = true; std::exchange(has_grown, false);) {
        for (NodeId id = graph.size() - 1; id >= 0; --id) {
            has_grown |= complete(id);
            for (size_t i = 0; const Features& read : inputs(id)) {
                Marks& marks = features_[graph.nodes[id].inputs[i++]];
                for (const int feature : read) marks[feature] = true;
            }
        }
    }
}

bool Needs::complete(NodeId id) {
    const Node& node = graph_.nodes[id];
    Marks& marks = features_[id];
    if (!touches_run(marks, 0, node.width)) return false;
    const int unit = unit_of(graph_, node);
    for (int run = 0; unit > 1 && run < node.width / unit; ++run) {
        if (touches_run(marks, run, unit)) mark_run(marks, run, unit);
    }
    return cache_of(node.op) >= 0 && complete_attention(id, cache_of(node.op));
}

/// Each of a rank's cached heads must serve as many query heads as the next.
bool Needs::complete_attention(NodeId id, int cache) {
    Marks& heads = heads_[cache];
    const Marks before = heads;
    const int served = graph_.nodes[id].width / graph_.caches[cache].heads;
    for (int head = 0; head < std::ssize(heads); ++head) {
        if (touches_run(features_[id], head, served)) heads[head] = true;
    }
    if (const Features own = marked(heads); own.size() > 1) {
        for (const int head : own) mark_run(features_[id], head, served);
    }
    return heads != before;
}

bool Needs::holds_term(NodeId id) const { return std::ranges::binary_search(divisions_[id].holders, rank_); }

Features Needs::cached_heads(int cache) const { return marked(heads_[cache]); }

Features Needs::features(NodeId id) const {
    if (divisions_[id].kind == Division::Kind::Terms) return holds_term(id) ? all_of(id) : Features();
    if (const auto* store = std::get_if<op::Store>(&graph_.nodes[id].op))
        return features_of_runs(cached_heads(store->cache), graph_.caches[store->cache].head_size);
    return divisions_[id].gathered.empty() ? marked(features_[id]) : all_of(id);
}

std::vector<Features> Needs::inputs_of_term(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const Division& division = divisions_[id];
    std::vector<Features> read;
    for (const NodeId input : node.inputs) {
        const bool is_term = divisions_[input].kind == Division::Kind::Terms && !divisions_[input].is_summed;
        read.push_back(is_term && !holds_term(input) ? Features() : all_of(input));
    }
    if (std::holds_alternative<op::Linear>(node.op) || division.cuts_between_experts)
        read.back() = features_from(division.cuts[rank_], division.cuts[rank_ + 1]);
    return read;
}

std::vector<Features> Needs::inputs_of_join(const Node& node, const Features& own) const {
    std::vector<Features> read;
    const int unit = unit_of(graph_, node);
    for (int first = 0; const NodeId input : node.inputs) {
        const int width = graph_.nodes[input].width;
        if (std::get<op::Join>(node.op).size > 0) {
            read.push_back(features_of_runs(runs_in(own, unit), width / (node.width / unit)));
            continue;
        }
        read.emplace_back(std::ranges::lower_bound(own, first), std::ranges::lower_bound(own, first + width));
        for (int& feature : read.back()) feature -= first;
        first += width;
    }
    return read;
}

std::vector<Features> Needs::inputs(NodeId id) const {
    const Node& node = graph_.nodes[id];
    Features own = features(id);
    if (own.empty()) return {};
    if (divisions_[id].kind == Division::Kind::Terms) return inputs_of_term(id);
    if (const Cuts& cuts = divisions_[id].gathered; !cuts.empty()) return {features_from(cuts[rank_], cuts[rank_ + 1])};
    if (std::holds_alternative<op::Join>(node.op)) return inputs_of_join(node, own);
    if (const auto* pick = std::get_if<op::Pick>(&node.op)) return {picked(*pick, own)};
    if (const auto* slice = std::get_if<op::Slice>(&node.op)) {
        for (int& feature : own) feature += slice->offset;
        return {own};
    }

    std::vector<Features> read;
    read.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) read.push_back(all_of(input));
    const int unit = unit_of(graph_, node);
    if (std::ssize(own) == node.width || std::holds_alternative<op::Linear>(node.op)) return read;
    if (std::holds_alternative<op::HeadLinear>(node.op) || std::holds_alternative<op::AttendLatent>(node.op)) {
        read[0] = features_of_runs(runs_in(own, unit), static_cast<int>(read[0].size()) / (node.width / unit));
        return read;
    }
    // The rest go feature by feature, but for the inputs that all features share.
    const size_t shared = std::holds_alternative<op::Rotate>(node.op) ? 1
                          : std::holds_alternative<op::Scan>(node.op) ? 2
                                                                      : 0;
    std::fill_n(read.begin(), read.size() - shared, own);
    return read;
}

}  // namespace quern
