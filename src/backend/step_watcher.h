#pragma once

#include <span>

#include "base/view.h"
#include "graph/graph.h"
#include "state/batch.h"

namespace quern {

/// Follows a back end through its steps, on the thread that called it. Only `loaded` may throw.
class StepWatcher {
public:
    virtual ~StepWatcher() = default;

    /// With the graph that will run, which lasts for the call.
    virtual void loaded(const Graph& graph) = 0;
    /// Names each of the nodes that are about to run in one go. Inputs that come from earlier goes hold their values.
    /// With a GPU, a whole step is one go, and there are no inputs.
    virtual void will_compute(NodeId node, const Batch& batch, std::span<const ConstView> inputs) = 0;
    /// These two enclose the go.
    virtual void starting() = 0;
    virtual void finished() = 0;
};

}  // namespace quern
