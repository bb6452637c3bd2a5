#pragma once

#include <deque>

#include "backend/mpi/cluster.h"
#include "backend/whole_step_watcher.h"

namespace quern::mpi {

/// Rank 0's back end. It describes each step to the other ranks, and then takes its own part in it.
///
/// In a pipeline, a step is cut into parts that follow each other through the stages. Rank 0 is the last stage. If a
/// step has no results, its last parts are left for the next call, so the stages stay busy all through a long prompt.
class ClusterBackend : public Backend, public PageStorage {
public:
    ClusterBackend(Cluster& cluster, const Graph& traced, const Capacity& capacity, std::vector<Footprint> footprints,
                   StepWatcher* watcher);
    ClusterBackend(const ClusterBackend&) = delete;
    ClusterBackend& operator=(const ClusterBackend&) = delete;
    ~ClusterBackend() override;

    ConstView run(const Batch& batch) override;
    ConstView exported(int index) override { return results_[1 + index]; }
    PageStorage* storage() override { return this; }

    void read(PageRef page, std::span<std::byte> bytes) const override;
    void write(PageRef page, std::span<const std::byte> bytes) override;
    void discard(PageRef /*page*/) override {}  // each rank has room for all its pages

private:
    std::vector<BatchPacket::Part> cut(const Batch& batch) const;
    void describe(const Batch& batch, BatchPacket::Part part);
    /// Takes the steps that are left for this rank, but for so many of the latest.
    void catch_up(size_t but = 0) const;
    void gather_results(size_t parts);

    Cluster& cluster_;
    std::vector<Footprint> footprints_;  // by rank
    bool reads_whole_texts_;
    WholeStepWatcher watcher_;
    mutable std::deque<Packet> backlog_;
    std::vector<ConstView> results_;
    std::vector<std::vector<float>> gathered_;  // by result, for a step that had several parts
};

}  // namespace quern::mpi
