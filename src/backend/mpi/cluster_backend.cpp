#include "backend/mpi/cluster_backend.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/passes.h"

namespace quern::mpi {

namespace {

/// A step takes about as long to read its weights as to multiply them by so many rows.
constexpr double kRowsForWeightsOnCpu = 6;
constexpr double kRowsForWeightsOnGpu = 128;

}  // namespace

ClusterBackend::ClusterBackend(Cluster& cluster, const Graph& traced, const Capacity& capacity,
                               std::vector<Footprint> footprints, StepWatcher* watcher)
    : cluster_(cluster),
      footprints_(std::move(footprints)),
      reads_whole_texts_(capacity.state.sees_ahead()),
      watcher_(watcher, watcher != nullptr ? fuse(prune_rows(traced)) : Graph()),
      results_(1 + traced.exports.size()),
      gathered_(results_.size()) {}

ClusterBackend::~ClusterBackend() {
    catch_up();
    const Packet order = packet_of(Order::Unload);
    cluster_.tell_others(order);
    cluster_.own_.obey(order);
}

/// With p parts and s stages, a step takes (p + s - 1) (weights + rows / p), and this makes that least.
std::vector<BatchPacket::Part> ClusterBackend::cut(const Batch& batch) const {
    const RowSet rows = batch.rows({});
    const auto count = static_cast<int>(rows.size());
    if (count == 0) return {{0, static_cast<int>(batch.rows({Rows::Of::Drafts}).size())}};
    const int later_stages = cluster_.split() == Split::Layer ? cluster_.size() - 1 : 0;
    const double weights = cluster_.has_gpus() ? kRowsForWeightsOnGpu : kRowsForWeightsOnCpu;
    const int wished = std::clamp(static_cast<int>(std::lround(std::sqrt(later_stages * count / weights))), 1, count);
    std::vector<BatchPacket::Part> parts;
    for (int part = 1, first = 0; first < count; ++part) {
        auto end = static_cast<int>(int64_t{count} * part / wished);
        while (reads_whole_texts_ && end < count && rows[end].sequence == rows[end - 1].sequence) ++end;
        if (end > first) parts.push_back({std::exchange(first, end), end});
    }
    return parts;
}

void ClusterBackend::describe(const Batch& batch, BatchPacket::Part part) {
    const RowKinds kinds = batch.kinds();
    for (int rank = cluster_.size() - 1; rank >= 0; --rank) {
        const ShareFacts& share = cluster_.prepared_[rank];
        if (rank > 0 && (share.kinds & kinds).none() && batch.page_copies().empty()) continue;
        Packet order = packet_of(Order::Step);
        BatchPacket::write(order, batch, part, share.supplies);
        rank > 0 ? cluster_.network_.send(rank, kOrderTag, order) : backlog_.push_back(std::move(order));
    }
}

void ClusterBackend::catch_up(size_t but) const {
    for (; backlog_.size() > but; backlog_.pop_front()) cluster_.own_.obey(backlog_.front());
}

void ClusterBackend::gather_results(size_t parts) {
    const RankRunner& runner = cluster_.own_.runner();
    catch_up(parts);
    for (std::vector<float>& values : gathered_) values.clear();
    for (; !backlog_.empty(); backlog_.pop_front()) {
        const Batch& part = *cluster_.own_.obey(backlog_.front());
        for (int index = 0; index < std::ssize(results_); ++index) {
            const ConstView rows = results_[index] = runner.result(index);
            if (parts == 1) continue;
            std::vector<float>& values = gathered_[index];
            values.insert(values.end(), rows.data,
                          rows.data + rows.stride * part.rows(runner.rows_of_result(index)).size());
            results_[index].data = values.data();
        }
    }
}

ConstView ClusterBackend::run(const Batch& batch) {
    if (batch.kinds().none()) return {};
    watcher_.starting(batch);
    const std::vector<BatchPacket::Part> parts = cut(batch);
    for (const BatchPacket::Part part : parts) describe(batch, part);
    bool has_results = false;
    for (int index = 0; index < std::ssize(results_); ++index)
        has_results |= !batch.rows(cluster_.own_.runner().rows_of_result(index)).empty();
    if (has_results) {
        gather_results(parts.size());
    } else {
        catch_up(cluster_.split() == Split::Layer && !batch.is_image() ? cluster_.size() : 0);
    }
    watcher_.finished(batch);
    return results_.front();
}

void ClusterBackend::read(PageRef page, std::span<std::byte> bytes) const {
    catch_up();
    for_each_part_of_page(footprints_, page, [&](int rank, size_t at, size_t size) {
        const Packet order = packet_of(Order::ReadPage, page, size);
        if (rank > 0) cluster_.network_.send(rank, kOrderTag, order);
        const Packet reply = rank > 0 ? cluster_.network_.receive(rank, kReplyTag) : cluster_.own_.answer(order);
        std::ranges::copy(open_reply(reply).take<Packet>(), &bytes[at]);
    });
}

void ClusterBackend::write(PageRef page, std::span<const std::byte> bytes) {
    catch_up();
    for_each_part_of_page(footprints_, page, [&](int rank, size_t at, size_t size) {
        const Packet order = packet_of(Order::WritePage, page, bytes.subspan(at, size));
        rank > 0 ? cluster_.network_.send(rank, kOrderTag, order) : void(cluster_.own_.obey(order));
    });
}

}  // namespace quern::mpi
