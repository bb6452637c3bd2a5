#include "backend/mpi/rank_runner.h"

#include <algorithm>

#include "backend/cuda/gpu_share.h"
#include "base/mapping.h"
#include "graph/weight_bytes.h"

namespace quern::mpi {

namespace {

using Channel = RankShare::Channel;

size_t floats_of(const Channel& channel, BatchLimits limits) {
    return static_cast<size_t>(channel.width) * limits.of(channel.rows);
}

size_t floats_of(const Channel& channel, const Batch& batch) { return channel.width * batch.rows(channel.rows).size(); }

int channel_of(const Node& node) {
    if (const auto* send = std::get_if<op::Send>(&node.op)) return send->channel;
    const auto* receive = std::get_if<op::Receive>(&node.op);
    return receive != nullptr ? receive->channel : -1;
}

/// The floats in a rank's boxes. A value is sent or used as soon as it is in one, so all but results take turns.
struct BoxSizes {
    BoxSizes(const RankShare& share, BatchLimits limits) {
        for (const Node& node : share.graph.nodes) {
            const int index = channel_of(node);
            if (index < 0) continue;
            const size_t floats = floats_of(share.channels[index], limits);
            if (std::ranges::count(share.result_channels, index) > 0) {
                results += floats;
                continue;
            }
            passing = std::max(passing, floats);
            if (share.channels[index].is_sum) sums = std::max(sums, floats);
        }
    }

    size_t passing = 0;
    size_t sums = 0;
    size_t results = 0;
};

/// Gives each Receive the channel `offset` further on, so that it has another box than a Send.
Graph with_receiving_channels(Graph graph, int offset) {
    for (Node& node : graph.nodes) {
        if (auto* receive = std::get_if<op::Receive>(&node.op)) receive->channel += offset;
    }
    return graph;
}

/// Where each of a tower's parts starts. Both ends of a channel must fall in the same part, since an image may be given
/// up after any. The nodes between are spread as evenly as that allows.
std::vector<NodeId> find_tower_starts(const RankShare& share) {
    constexpr int kLast = Batch::kImageParts - 1;
    const auto is_in_tower = [](const auto& item) { return item.rows.of == Rows::Of::Patches; };
    const auto channels = std::ranges::count_if(share.channels, is_in_tower);
    std::vector<int> channel_parts;
    for (int seen = 0; const Channel& channel : share.channels) {
        seen += is_in_tower(channel) ? 1 : 0;
        channel_parts.push_back(channel.is_sum && seen > 0 ? static_cast<int>(int64_t{seen} * kLast / channels)
                                                           : kLast);
    }
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < share.graph.size(); ++id) {
        if (is_in_tower(share.graph.nodes[id])) nodes.push_back(id);
    }
    std::vector<int> parts(nodes.size());
    for (int i = static_cast<int>(nodes.size()) - 1, latest = kLast; i >= 0; --i) {
        const int channel = channel_of(share.graph.nodes[nodes[i]]);
        if (channel >= 0) latest = channel_parts[channel];
        parts[i] = channel >= 0 ? latest : std::min(latest, static_cast<int>(size_t{kLast} * i / nodes.size()));
    }
    std::vector<NodeId> starts;
    for (size_t i = 0; i < nodes.size(); ++i) starts.resize(std::max<size_t>(starts.size(), parts[i] + 1), nodes[i]);
    starts.resize(Batch::kImageParts + 1, share.graph.size());
    return starts;
}

}  // namespace

Footprint measure_rank(const RankShare& share, Capacity capacity, const RankDevice& device) {
    const BoxSizes boxes(share, capacity.batch);
    if (device.gpu) {
        Footprint footprint = cuda::measure_share(share.graph, capacity, *device.gpu);
        footprint.working += sizeof(float) * boxes.sums;
        return footprint;
    }
    measure_cpu_state(share.graph, capacity);
    // Besides its two boxes, a value has a copy on its way out and one on its way in.
    const size_t floats = 4 * boxes.passing + 2 * boxes.results;
    // A table stays in its file, unless it is locked.
    const size_t weights = device.cpu.locks_weights ? matrix_bytes(share.graph) : multiplied_bytes(share.graph);
    return {weights, measure_cpu_work(share.graph, capacity.batch) + sizeof(float) * floats, capacity.state};
}

RankRunner::RankRunner(const RankShare& share, const Capacity& capacity, const RankDevice& device, Network& network,
                       const cuda::TeamTicket& ticket)
    : network_(network),
      all_reduce_(network),
      layout_(capacity.state),
      batch_(layout_),
      channels_(share.channels),
      result_channels_(share.result_channels),
      tower_starts_(find_tower_starts(share)) {
    make_boxes(share, capacity.batch, device, ticket);
    find_turns(share.graph);
    if (share.graph.size() == 0) return;
    Channels views = views_;
    for (size_t index = 0; index < channels_.size(); ++index)
        views.push_back({team_ && channels_[index].is_sum ? team_->values() : inbox_, views_[index].stride});
    const Graph graph = with_receiving_channels(share.graph, static_cast<int>(channels_.size()));
    share_ = device.gpu ? cuda::make_gpu_share(graph, capacity, *device.gpu, device.cpu.threads, std::move(views))
                        : make_cpu_share(graph, capacity, device.cpu, std::move(views));
}

float* RankRunner::allocate(size_t floats, const RankDevice& device) {
    const size_t bytes = sizeof(float) * std::max<size_t>(floats, 1);
    if (device.gpu) {
        boxes_.push_back(device.gpu->allocate_pinned(bytes));
    } else {
        const auto memory = std::make_shared<Mapping>(Mapping::of_zeros(bytes));
        boxes_.emplace_back(memory, memory->data());
    }
    return reinterpret_cast<float*>(boxes_.back().get());
}

void RankRunner::make_boxes(const RankShare& share, BatchLimits limits, const RankDevice& device,
                            const cuda::TeamTicket& ticket) {
    const BoxSizes sizes(share, limits);
    const Place& place = network_.place();
    try {
        if (!ticket.empty()) team_ = device.gpu->join_team(ticket, place.rank, place.ranks, sizes.sums);
    } catch (const Error& error) {
        network_.abort(fmt::format("{}: {}", own_name(place.rank), error.what()));  // the others wait in their joins
    }
    inbox_ = allocate(sizes.passing, device);
    float* outbox = allocate(sizes.passing, device);
    for (const Channel& channel : channels_)
        views_.push_back({team_ && channel.is_sum ? team_->values() : outbox, static_cast<size_t>(channel.width)});
    if (place.rank != 0) return;
    for (const int index : result_channels_) views_[index].data = allocate(floats_of(channels_[index], limits), device);
}

void RankRunner::find_turns(const Graph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        const auto* receive = std::get_if<op::Receive>(&node.op);
        if (turns_.empty() || turns_.back().sent != kNone || receive != nullptr)
            turns_.push_back({id, id, receive != nullptr ? receive->channel : kNone});
        Turn& turn = turns_.back();
        turn.end = id + 1;
        turn.kinds.set(node.rows.index());
        if (const auto* send = std::get_if<op::Send>(&node.op)) turn.sent = send->channel;
    }
}

const Batch& RankRunner::run(PacketReader& description) {
    const Batch& batch = batch_.read(description);
    if (!share_) return batch;
    const RowKinds kinds = batch.kinds();
    const NodeId from = batch.is_image() ? tower_starts_[batch.image_part()] : 0;
    const NodeId to = batch.is_image() ? tower_starts_[batch.image_part() + 1] : turns_.back().end;
    share_->start_step(batch);
    for (const Turn& turn : turns_) {
        const NodeId first = std::max(turn.first, from);
        const NodeId end = std::min(turn.end, to);
        if (first >= end || (turn.kinds & kinds).none()) continue;
        if (first == turn.first && turn.received != kNone) receive(turn.received, batch);
        share_->run_nodes(batch, first, end);
        if (end == turn.end && turn.sent != kNone) send(turn.sent, batch);
    }
    return batch;
}

void RankRunner::receive(int channel, const Batch& batch) {
    const std::vector<int>& senders = channels_[channel].senders;
    const std::span values(inbox_, floats_of(channels_[channel], batch));
    if (values.empty()) return;
    if (!channels_[channel].is_sum) {
        network_.receive(senders.front(), kFirstChannelTag + channel, std::as_writable_bytes(values));
    } else if (team_) {
        team_->sum(values.size(), std::ranges::binary_search(senders, network_.place().rank));
    } else {
        all_reduce_.run(kFirstChannelTag + channel, senders, {views_[channel].data, values.size()}, values);
    }
}

/// A sum has no receivers, since its terms are sent when it is received.
void RankRunner::send(int channel, const Batch& batch) {
    const std::span values(views_[channel].data, floats_of(channels_[channel], batch));
    if (values.empty()) return;
    for (const int rank : channels_[channel].receivers)
        network_.send(rank, kFirstChannelTag + channel, std::as_bytes(values));
}

}  // namespace quern::mpi
