#pragma once

#include <vector>

#include "backend/step_watcher.h"
#include "base/stopwatch.h"
#include "measure/op_cost.h"

namespace quern {

/// The sum over some calls of like ops.
struct OpTotal {
    OpLabel label;
    int64_t calls = 0;
    double seconds = 0;
    Cost cost{};
};

/// Adds up what an engine's ops cost, and on request their time.
class OpMeter : public StepWatcher {
public:
    OpMeter(KvType kv_type, bool times_ops) : kv_type_(kv_type), times_ops_(times_ops) {}

    /// The totals since the last call, slowest first. Nodes that ran in one go are one op, named for all their kinds.
    std::vector<OpTotal> take();

    void loaded(const Graph& graph) override;
    void will_compute(NodeId node, const Batch& batch, std::span<const ConstView> inputs) override;
    void starting() override;
    void finished() override;

private:
    struct Tally {
        std::vector<NodeId> nodes;
        OpTotal total;
    };

    OpLabel label_of(std::span<const NodeId> nodes) const;

    KvType kv_type_;
    bool times_ops_;
    Stopwatch stopwatch_;
    std::vector<OpCost> costs_;   // by node
    std::vector<Tally> tallies_;  // by the first of the nodes that run together
    Tally* current_ = nullptr;
};

}  // namespace quern
