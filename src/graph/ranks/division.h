// Where a tensor split cuts a graph. A product whose input can be made in parts is cut by that input's features, and
// each rank then holds one term of its result. All else follows from that: a rank computes whatever its terms need.
// So these choices bear on speed and memory, and never on what is computed.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace quern {

/// Rank r has the things from cuts[r] to cuts[r + 1], which may be none.
using Cuts = std::vector<int>;

struct Division {
    enum class Kind {
        Whole,      ///< A part of it costs about as much as all of it.
        Divisible,  ///< Each run of `grain` features can be made by itself.
        Terms,      ///< It is a sum, and each of the `holders` has one term.
    };

    Kind kind = Kind::Whole;
    int grain = 1;
    std::vector<int> holders{};
    bool is_summed = false;  ///< Otherwise its one reader goes on with the terms.
    /// Of a Linear's columns; or of each expert's hidden features, or the experts themselves.
    Cuts cuts{};
    bool cuts_between_experts = false;
    /// If not empty, each rank makes these features of a Norm's input, and sends them to all the others.
    Cuts gathered{};
};

/// By node of a pruned graph.
std::vector<Division> divide(const Graph& graph, std::span<const double> shares);

/// Some of a node's features, which one rank computes for others.
struct Piece {
    NodeId node = 0;
    int rank = 0;
    int first = 0;
    int end = 0;
};

std::vector<Piece> pieces_of(NodeId node, const Cuts& cuts);
/// In the order of the result's features.
std::vector<Piece> cut_result(const Graph& graph, std::span<const Division> divisions, std::span<const double> shares,
                              NodeId result);

/// An op computes its features in runs of this many, or all at once if that is the node's width.
int unit_of(const Graph& graph, const Node& node);

}  // namespace quern
