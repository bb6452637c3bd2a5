#pragma once

#include <vector>

#include "backend/backend.h"

namespace quern {

/// Where each channel of a split graph lies.
using Channels = std::vector<View>;

/// Runs one device's share of a split graph. It owns that share's weights, activations, pages and slots.
class Share {
public:
    virtual ~Share() = default;

    /// Comes first in every step, also in one that gives this device no turn.
    virtual void start_step(const Batch& batch) = 0;
    /// One turn. When it returns, all that it sends is in the channels.
    virtual void run_nodes(const Batch& batch, NodeId first, NodeId end) = 0;
    virtual PageStorage* storage() = 0;
    virtual ExpertCounts expert_counts() const { return {}; }
};

}  // namespace quern
