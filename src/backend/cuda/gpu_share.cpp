#include "backend/cuda/gpu_share.h"

#include <map>
#include <utility>

#include "backend/cuda/encoder.h"
#include "base/error.h"

namespace quern::cuda {

namespace {

class GpuShare : public Share, public PageStorage {
public:
    GpuShare(const Graph& share, const Capacity& capacity, const Gpu& gpu, int threads, Channels channels)
        : resources_(share, capacity, gpu.facts()),
          channels_(std::move(channels)),
          host_tables_(gpu.allocate_pinned(resources_.table_bytes)),
          queue_(gpu.open_queue()) {
        resources_.memory.load(gpu, *queue_, threads);
        for (const Node& node : resources_.graph.nodes) {
            if (std::holds_alternative<op::Supplied>(node.op)) supplied_nodes_.push_back(&node);
        }
    }

    void start_step(const Batch& batch) override {
        queue_->finish();  // a step that gave this device no turn may still be reading the tables
        const size_t bytes = resources_.tables.write(batch, host_tables_.get());
        queue_->copy(resources_.tables.on_device(), host_tables_.get(), bytes);
        for (const PageCopy& copy : batch.page_copies()) {
            const std::span<std::byte> from = resources_.state.bytes_of({copy.group, copy.from});
            queue_->copy(resources_.state.bytes_of({copy.group, copy.to}).data(), from.data(), from.size());
        }
        if (batch.is_image() && batch.image_part() > 0) return;
        for (const Node* node : supplied_nodes_) upload_supplied(*node, batch.rows({node->rows.of}));
    }

    void run_nodes(const Batch& batch, NodeId first, NodeId end) override {
        const auto encode = [&] { Encoder(resources_, queue_.get(), channels_).encode(first, end); };
        const Queue::Replay* replay = is_likely_to_recur(batch) ? recording_of(first, encode) : nullptr;
        replay != nullptr ? (*replay)() : encode();
        queue_->finish();
    }

    PageStorage* storage() override { return this; }

    void read(PageRef page, std::span<std::byte> bytes) const override {
        queue_->copy(bytes.data(), bytes_of(page, bytes.size()), bytes.size());
        queue_->finish();
    }
    void write(PageRef page, std::span<const std::byte> bytes) override {
        queue_->copy(bytes_of(page, bytes.size()), bytes.data(), bytes.size());
        queue_->finish();
    }
    void discard(PageRef /*page*/) override {}  // its memory stays reserved

private:
    static constexpr size_t kMostShapes = 64;

    /// Decode steps do. Others have enough work to hide the time that launching it takes.
    bool is_likely_to_recur(const Batch& batch) const {
        const StepShape& shape = resources_.tables.shape();
        const int tokens = shape.rows[Rows{}.index()];
        return !batch.is_image() && shape.rows[Rows{Rows::Of::Tokens, true}.index()] == tokens &&
               shape.rows[Rows{Rows::Of::Drafts}.index()] <= kFewRows &&
               (tokens <= kFewRows || tokens == shape.sequences);
    }

    /// Of the turn that starts at `first`, in a step of the present shape. Null if that cannot be recorded.
    const Queue::Replay* recording_of(NodeId first, const auto& encode) {
        const StepShape& shape = resources_.tables.shape();
        if (!replays_.contains(shape) && replays_.size() == kMostShapes) replays_.clear();
        std::map<NodeId, Queue::Replay>& turns = replays_[shape];
        if (!turns.contains(first)) turns[first] = queue_->record(encode);
        return turns[first] ? &turns[first] : nullptr;
    }

    /// Rows whose vectors lie end to end go in one copy.
    void upload_supplied(const Node& node, RowSet rows) {
        for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
            const float* vectors = rows[first].supplied;
            if (vectors == nullptr) continue;
            while (end < rows.size() && rows[end].supplied == rows[end - 1].supplied + node.width) ++end;
            const View to = resources_.supplied(node);
            QUERN_ASSERT(std::cmp_equal(to.stride, node.width));
            queue_->copy(to.row(rows[first].origin), vectors, sizeof(float) * node.width * (end - first));
            queue_->finish();  // the vectors may not outlast a step that gives this device no turn
        }
    }

    std::byte* bytes_of(PageRef page, size_t size) const {
        const std::span<std::byte> bytes = resources_.state.bytes_of(page);
        QUERN_ASSERT(bytes.size() == size);
        return bytes.data();
    }

    Resources resources_;
    Channels channels_;
    std::shared_ptr<std::byte> host_tables_;
    std::unique_ptr<Queue> queue_;
    std::vector<const Node*> supplied_nodes_;
    std::map<StepShape, std::map<NodeId, Queue::Replay>> replays_;  // then by a turn's first node
};

}  // namespace

Footprint measure_share(const Graph& share, const Capacity& capacity, const Gpu& gpu) {
    const Resources resources(share, capacity, gpu.facts());
    Footprint footprint{resources.memory.weight_bytes(), 0, resources.state.layout()};
    if (share.size() > 0) footprint.working = resources.memory.buffer_bytes() - footprint.state_bytes();
    return footprint;
}

std::unique_ptr<Share> make_gpu_share(const Graph& share, const Capacity& capacity, const Gpu& gpu, int threads,
                                      Channels channels) {
    return std::make_unique<GpuShare>(share, capacity, gpu, threads, std::move(channels));
}

}  // namespace quern::cuda
