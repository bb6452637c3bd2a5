#pragma once

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/gpu.h"
#include "backend/mpi/all_reduce.h"
#include "graph/ranks/rank_share.h"
#include "state/batch_packet.h"

namespace quern::mpi {

/// What a rank computes with.
struct RankDevice {
    CpuOptions cpu;
    std::shared_ptr<const cuda::Gpu> gpu{};  ///< If set, it has the whole share.
};

Footprint measure_rank(const RankShare& share, Capacity capacity, const RankDevice& device);

/// Runs one rank's share of each step, and stops wherever that has a value to send or to receive.
class RankRunner {
public:
    /// With a ticket, GPUs sum their terms among themselves, and every rank must be making its runner meanwhile.
    RankRunner(const RankShare& share, const Capacity& capacity, const RankDevice& device, Network& network,
               const cuda::TeamTicket& ticket);

    /// Takes the step that a BatchPacket describes.
    const Batch& run(PacketReader& description);
    /// On rank 0, the last step's rows of the output or of an export.
    ConstView result(int index) const { return views_[result_channels_[index]]; }
    Rows rows_of_result(int index) const { return channels_[result_channels_[index]].rows; }
    /// Null for a rank that has nothing to do.
    PageStorage* storage() { return share_ ? share_->storage() : nullptr; }

private:
    static constexpr int kNone = -1;

    /// Adjacent nodes, of which only the first may receive and only the last may send.
    struct Turn {
        NodeId first = 0;
        NodeId end = 0;
        int received = kNone;
        int sent = kNone;
        RowKinds kinds{};
    };

    float* allocate(size_t floats, const RankDevice& device);
    void make_boxes(const RankShare& share, BatchLimits limits, const RankDevice& device,
                    const cuda::TeamTicket& ticket);
    void find_turns(const Graph& graph);
    void receive(int channel, const Batch& batch);
    void send(int channel, const Batch& batch);

    Network& network_;
    AllReduce all_reduce_;
    StateLayout layout_;
    BatchPacket batch_;
    std::vector<RankShare::Channel> channels_;
    std::vector<int> result_channels_;
    std::vector<std::shared_ptr<std::byte>> boxes_;
    float* inbox_ = nullptr;
    Channels views_;  // where each channel is sent from
    std::unique_ptr<cuda::Team> team_;
    std::vector<Turn> turns_;
    std::vector<NodeId> tower_starts_;  // by part, and then the end
    std::unique_ptr<Share> share_;
};

}  // namespace quern::mpi
