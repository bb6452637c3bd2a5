#pragma once

#include "graph/ranks/division.h"
#include "graph/ranks/features.h"

namespace quern {

/// What one rank of a tensor split must compute, found by going back from its terms and its pieces of the results.
/// Whatever several ranks need, each computes.
class Needs {
public:
    /// The graph and the divisions must outlive it.
    Needs(const Graph& graph, std::span<const Division> divisions, std::span<const Piece> pieces, int rank);

    /// Empty if the rank leaves the node out. A Store's are those of its cache, and a term has them all.
    Features features(NodeId id) const;
    /// What the node then reads of each input. An input that it no longer reads has none.
    std::vector<Features> inputs(NodeId id) const;
    Features cached_heads(int cache) const;

private:
    using Marks = std::vector<bool>;

    /// Adds what a node's op cannot leave out. True if a cache has gained a head.
    bool complete(NodeId id);
    bool complete_attention(NodeId id, int cache);
    bool holds_term(NodeId id) const;
    std::vector<Features> inputs_of_term(NodeId id) const;
    std::vector<Features> inputs_of_join(const Node& node, const Features& own) const;
    Features all_of(NodeId id) const { return features_from(0, graph_.nodes[id].width); }

    const Graph& graph_;
    std::span<const Division> divisions_;
    int rank_;
    std::vector<Marks> features_;  // by node
    std::vector<Marks> heads_;     // by cache
};

}  // namespace quern
