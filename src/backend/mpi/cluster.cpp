#include "backend/mpi/cluster.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "backend/mpi/cluster_backend.h"

namespace quern::mpi {

namespace {

/// Even a rank with no share needs some room to work in.
void divide_rooms(std::vector<RankFacts>& ranks, std::vector<double> shares) {
    shares.resize(ranks.size(), 1);
    const double least = std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(10 * ranks.size());
    std::map<std::string, double> claims;
    for (size_t rank = 0; rank < ranks.size(); ++rank) claims[ranks[rank].room_owner] += shares[rank] += least;
    for (size_t rank = 0; RankFacts & facts : ranks) {
        const double part = shares[rank++] / claims[facts.room_owner];
        if (!facts.room_owner.empty()) facts.room = static_cast<size_t>(part * static_cast<double>(facts.room));
    }
}

}  // namespace

Cluster::Cluster(Network& network, RankSetup own, Split split, std::vector<double> shares)
    : network_(network), own_(network, std::move(own)), split_(split), shares_(std::move(shares)) {
    try {
        if (!shares_.empty() && std::ssize(shares_) != size())
            fail("--tensor-split has {} shares for {} ranks; give one for each", shares_.size(), size());
        ask_all(packet_of(Order::Greet), [&](PacketReader& reply) { ranks_.push_back(RankFacts::read(reply)); });
        check_ranks();
    } catch (...) {
        tell_others(packet_of(Order::Quit));
        throw;
    }
    divide_rooms(ranks_, shares_);
}

Cluster::~Cluster() { tell_others(packet_of(Order::Quit)); }

void Cluster::check_ranks() {
    const RankFacts& first = ranks_.front();
    for (const RankFacts& rank : ranks_) {
        if (rank.content != first.content) {
            fail("{} has another model, or another version of quern, than {}; copy the same files to every host",
                 rank.name, first.name);
        }
        // Ranks that round otherwise could choose other experts for one token.
        if (split_ == Split::Tensor && rank.kernels != first.kernels) {
            fail(
                "{} computes with {}, and {} with {}; make them alike with --device or QUERN_ISA, or use --split layer",
                rank.name, rank.kernels, first.name, first.kernels);
        }
    }
}

bool Cluster::has_gpus() const {
    return std::ranges::any_of(ranks_, [](const RankFacts& rank) { return !rank.gpu.empty(); });
}

bool Cluster::uses_nccl() const {
    const auto can_join = [&](const RankFacts& rank) {
        return rank.has_nccl && std::ranges::count(ranks_, rank.gpu, &RankFacts::gpu) == 1;
    };
    return split_ == Split::Tensor && std::ranges::all_of(ranks_, can_join);
}

void Cluster::tell_others(const Packet& order) {
    for (int rank = 1; rank < size(); ++rank) network_.send(rank, kOrderTag, order);
}

void Cluster::ask_all(const Packet& order, const std::function<void(PacketReader&)>& take, const Graph* traced) {
    tell_others(order);
    std::vector<Packet> replies{own_.answer(order, traced)};
    for (int rank = 1; rank < size(); ++rank) replies.push_back(network_.receive(rank, kReplyTag));
    std::vector<PacketReader> readers;
    std::ranges::transform(replies, std::back_inserter(readers), open_reply);
    for (PacketReader& reader : readers) take(reader);
}

const std::vector<ShareFacts>& Cluster::prepare(ShareRecipe recipe, const Graph& traced) {
    recipe.split = split_;
    recipe.graph = structure_of(traced);
    Packet order = packet_of(Order::Prepare);
    recipe.write(order);
    prepared_.clear();
    ask_all(
        order, [&](PacketReader& reply) { prepared_.push_back(reply.take<ShareFacts>()); }, &traced);
    return prepared_;
}

std::vector<Footprint> Cluster::measure(Capacity& capacity) {
    Packet order = packet_of(Order::Measure);
    write(order, capacity);
    std::vector<Footprint> footprints;
    ask_all(order, [&](PacketReader& reply) {
        footprints.push_back({reply.take<size_t>(), reply.take<size_t>(), read_layout(reply)});
    });
    join_pages(footprints, capacity.state);
    return footprints;
}

std::unique_ptr<Backend> Cluster::load(const Graph& traced, const Capacity& capacity, std::vector<Footprint> footprints,
                                       StepWatcher* watcher) {
    // It comes first, so that it unloads the others if one of them fails.
    auto backend = std::make_unique<ClusterBackend>(*this, traced, capacity, std::move(footprints), watcher);
    Packet order = packet_of(Order::Load);
    write(order, capacity);
    put(order, uses_nccl() ? own_.device().gpu->start_team() : cuda::TeamTicket());
    ask_all(order, [](PacketReader& /*reply*/) {});
    return backend;
}

std::vector<RankUsage> Cluster::usage() {
    std::vector<RankUsage> usage;
    ask_all(packet_of(Order::Report), [&](PacketReader& reply) { usage.push_back(reply.take<RankUsage>()); });
    return usage;
}

}  // namespace quern::mpi
