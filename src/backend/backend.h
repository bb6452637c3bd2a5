#pragma once

#include "base/view.h"
#include "graph/memory_plan.h"
#include "state/batch.h"

namespace quern {

/// What a back end must make room for when it loads a graph.
struct Capacity {
    BatchLimits batch;
    StateLayout state;
    TensorType kv_type = TensorType::F16;  ///< F16 or F32.
};

/// Runs one graph. It owns its copy of the weights, the activations and the bytes of every page and slot.
class Backend {
public:
    virtual ~Backend() = default;

    /// Stores the batch's state, and returns the output's wanted rows. They last until the next call.
    virtual ConstView run(const Batch& batch) = 0;
};

}  // namespace quern
