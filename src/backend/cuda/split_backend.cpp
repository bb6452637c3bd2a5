#include "backend/cuda/split_backend.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/gpu_share.h"
#include "backend/whole_step_watcher.h"
#include "base/error.h"
#include "graph/split.h"
#include "graph/weight_bytes.h"

namespace quern {

namespace {

SplitGraph split_for(const Graph& graph, const Placement& placement, const Capacity& capacity) {
    return split(graph, placement.devices, placement.device_count(), capacity.batch, Batch::kImageParts);
}

std::vector<Footprint> measure_shares(const SplitGraph& split, const Placement& placement, Capacity capacity) {
    const Graph& on_cpu = split.shares[Placement::kCpu];
    measure_cpu_state(on_cpu, capacity);
    size_t working = measure_cpu_work(on_cpu, capacity.batch);
    for (const size_t floats : split.box_floats) working += sizeof(float) * floats;
    std::vector<Footprint> footprints{{matrix_bytes(on_cpu), working, capacity.state, measure_experts(on_cpu)}};
    for (int device = 1; device < placement.device_count(); ++device)
        footprints.push_back(cuda::measure_share(split.shares[device], capacity, placement.gpu(device)));
    return footprints;
}

/// Gives each device its turns. One waits for another, since each turn needs what the one before has sent.
class SplitBackend : public Backend, public PageStorage {
public:
    SplitBackend(const Graph& graph, const Placement& placement, const Capacity& capacity, CpuOptions options)
        : watcher_(std::exchange(options.step_watcher, nullptr), graph), shares_(placement.device_count()) {
        QUERN_ASSERT(!options.watch_inputs);
        SplitGraph split = split_for(graph, placement, capacity);
        footprints_ = measure_shares(split, placement, capacity);
        const cuda::Gpu& any_gpu = placement.gpu(std::ranges::max(placement.devices));
        for (const size_t floats : split.box_floats) boxes_.push_back(any_gpu.allocate_pinned(sizeof(float) * floats));
        Channels channels;
        for (const auto& [width, box] : split.channels)
            channels.push_back({reinterpret_cast<float*>(boxes_[box].get()), static_cast<size_t>(width)});
        for (const int channel : split.result_channels) results_.push_back(channels[channel]);
        turns_ = std::move(split.turns);

        // The GPUs come first, since they are the likelier to lack room.
        for (int device = placement.device_count() - 1; device >= 0; --device) {
            const Graph& share = split.shares[device];
            if (share.size() == 0) continue;
            if (device == Placement::kCpu) {
                shares_[device] = make_cpu_share(share, capacity, options, channels);
                continue;
            }
            // Other programs may have taken some since the plan was made.
            const cuda::Gpu& gpu = placement.gpu(device);
            const size_t free = gpu.free_bytes();
            require_room(footprints_[device], free - std::min(free, Placement::kSpareBytes / 4), gpu);
            shares_[device] = cuda::make_gpu_share(share, capacity, gpu, options.threads, channels);
        }
    }

    ConstView run(const Batch& batch) override {
        const RowKinds kinds = batch.kinds();
        if (kinds.none()) return results_.front();
        watcher_.starting(batch);
        for (const std::unique_ptr<Share>& share : shares_) {
            if (share) share->start_step(batch);
        }
        for (const SplitGraph::Turn& turn : turns_) {
            if ((turn.kinds & kinds).any() && turn.tower_part == (batch.is_image() ? batch.image_part() : -1))
                shares_[turn.device]->run_nodes(batch, turn.first, turn.end);
        }
        watcher_.finished(batch);
        return results_.front();
    }

    ConstView exported(int index) override { return results_[1 + index]; }
    ExpertCounts expert_counts() const override {
        return shares_[Placement::kCpu] ? shares_[Placement::kCpu]->expert_counts() : ExpertCounts();
    }
    PageStorage* storage() override { return this; }

    void read(PageRef page, std::span<std::byte> bytes) const override {
        for_each_part_of_page(footprints_, page, [&](int device, size_t at, size_t size) {
            shares_[device]->storage()->read(page, bytes.subspan(at, size));
        });
    }
    void write(PageRef page, std::span<const std::byte> bytes) override {
        for_each_part_of_page(footprints_, page, [&](int device, size_t at, size_t size) {
            shares_[device]->storage()->write(page, bytes.subspan(at, size));
        });
    }
    void discard(PageRef page) override {
        for_each_part_of_page(footprints_, page, [&](int device, size_t /*at*/, size_t /*size*/) {
            shares_[device]->storage()->discard(page);
        });
    }

private:
    WholeStepWatcher watcher_;
    std::vector<Footprint> footprints_;
    std::vector<std::shared_ptr<std::byte>> boxes_;
    std::vector<std::unique_ptr<Share>> shares_;  // by device; null where it has nothing to do
    std::vector<SplitGraph::Turn> turns_;
    std::vector<ConstView> results_;
};

}  // namespace

std::vector<Footprint> measure_split(const Graph& graph, const Placement& placement, Capacity& capacity) {
    std::vector<Footprint> footprints = measure_shares(split_for(graph, placement, capacity), placement, capacity);
    join_pages(footprints, capacity.state);
    return footprints;
}

std::unique_ptr<Backend> make_split_backend(const Graph& graph, const Placement& placement, const Capacity& capacity,
                                            const CpuOptions& options) {
    return std::make_unique<SplitBackend>(graph, placement, capacity, options);
}

}  // namespace quern
