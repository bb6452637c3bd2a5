#pragma once

#include "backend/mpi/worker.h"

namespace quern::mpi {

/// Rank 0's handle on all ranks, which hold one model at a time. An error names the rank that had it.
class Cluster {
public:
    /// Has every rank open its copy of the model, and refuses those that differ. `shares` has one for each rank, or is
    /// empty to leave them open.
    Cluster(Network& network, RankSetup own, Split split, std::vector<double> shares);
    Cluster(const Cluster&) = delete;
    Cluster& operator=(const Cluster&) = delete;
    /// Dismisses the others.
    ~Cluster();

    Split split() const { return split_; }
    const std::vector<double>& shares() const { return shares_; }
    const std::vector<RankFacts>& ranks() const { return ranks_; }
    int size() const { return network_.place().ranks; }
    bool has_gpus() const;
    /// Whether GPUs sum their terms among themselves.
    bool uses_nccl() const;

    // These come in this order. Results are by rank.

    const std::vector<ShareFacts>& prepare(ShareRecipe recipe, const Graph& traced);
    /// Also fills in the sizes of the capacity's pages and slots, each of which is all ranks' parts in order.
    std::vector<Footprint> measure(Capacity& capacity);
    /// All ranks load at once, for what `measure` gave. The back end must not outlive this. A watcher sees each step as
    /// one go.
    std::unique_ptr<Backend> load(const Graph& traced, const Capacity& capacity, std::vector<Footprint> footprints,
                                  StepWatcher* watcher);

    /// Only when no step is under way: after one that has results, or a read of a page.
    std::vector<RankUsage> usage();

private:
    friend class ClusterBackend;

    /// Calls `take` with each rank's reply, unless any is an error.
    void ask_all(const Packet& order, const std::function<void(PacketReader&)>& take, const Graph* traced = nullptr);
    void tell_others(const Packet& order);
    void check_ranks();

    Network& network_;
    Worker own_;
    Split split_;
    std::vector<double> shares_;
    std::vector<RankFacts> ranks_;
    std::vector<ShareFacts> prepared_;
};

}  // namespace quern::mpi
