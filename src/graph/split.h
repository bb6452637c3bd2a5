#pragma once

#include <span>
#include <vector>

#include "graph/memory_plan.h"

namespace quern {

/// A graph that several devices run by turns. Values pass between them through channels in the host's memory.
struct SplitGraph {
    /// Some adjacent nodes of one device's share.
    struct Turn {
        int device = 0;
        NodeId first = 0;
        NodeId end = 0;
        int tower_part = -1;  ///< Which of a tower's parts it belongs to, if any.
        RowKinds kinds{};     ///< Of its nodes' rows.
    };
    struct Channel {
        int width = 0;
        int box = 0;  ///< Channels that are never in use together have the same one.
    };

    /// By device. Each lists all caches and slots, so that their numbers hold, but those of other devices have no
    /// heads.
    std::vector<Graph> shares;
    std::vector<Turn> turns;
    std::vector<Channel> channels;
    std::vector<size_t> box_floats;
    std::vector<int> result_channels;  ///< The output's, and then each export's.
};

/// `devices` has each node's, and is the same for all nodes that use one cache or slot.
SplitGraph split(const Graph& graph, std::span<const int> devices, int device_count, BatchLimits limits,
                 int tower_parts);

}  // namespace quern
