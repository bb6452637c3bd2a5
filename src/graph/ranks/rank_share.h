// One model on several processes, or ranks. Each works out its own share, and all arrive at the same channels.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace quern {

struct RankShare {
    /// What an op::Send or an op::Receive names. Channels are numbered in the order in which they are sent.
    struct Channel {
        int width = 0;
        Rows rows;
        std::vector<int> senders{};
        std::vector<int> receivers{};
        /// Each sender gives a term, and every rank receives their sum right after. Otherwise there is one sender.
        bool is_sum = false;
    };

    /// It is fused, and lists all caches and slots, with only this rank's heads. It may have no nodes.
    Graph graph;
    std::vector<Channel> channels;
    std::vector<int> result_channels;  ///< The output's, and then each export's. Rank 0 sends them, to no one.
};

/// Rank 0 is a pipeline's last stage, so that logits are made where they are sampled.
inline int rank_of_stage(int stage, int ranks) { return (stage + 1) % ranks; }

/// Gives each stage of a pipeline so many adjacent layers of a pruned graph. No bit of any result changes.
RankShare cut_layers(const Graph& graph, std::span<const int> layers_by_stage, int rank);

/// Divides the heads, columns and experts of a pruned graph among the ranks, in proportion to their shares. Results
/// change only by the order of some sums.
RankShare shard(const Graph& graph, std::span<const double> shares, int rank);

}  // namespace quern
