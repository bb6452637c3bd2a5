#include "engine/spread.h"

#include <algorithm>
#include <set>

#include "backend/mpi/cluster.h"
#include "base/byte_size.h"
#include "base/proportion.h"
#include "base/rounding.h"
#include "engine/balance.h"
#include "graph/passes.h"
#include "graph/predictor.h"
#include "graph/weight_bytes.h"

namespace quern {

namespace {

/// Of the matrices that each layer multiplies by, and then the head.
std::vector<double> size_layers(const Graph& traced) {
    std::vector<double> bytes(traced.layer_ends.size() + 1);
    std::set<Matrix> seen;
    for (const Node& node : prune_rows(traced).nodes) {
        for (const Matrix& matrix : multiplied_matrices(node.op)) {
            if (seen.insert(matrix).second) bytes[node.layer] += static_cast<double>(stored_bytes(*matrix));
        }
    }
    return bytes;
}

std::vector<double> by_stage(std::vector<double> by_rank) {
    std::ranges::rotate(by_rank, by_rank.begin() + rank_of_stage(0, static_cast<int>(by_rank.size())));
    return by_rank;
}

std::vector<int> deal_layers(const Graph& traced, std::span<const size_t> rooms, const std::vector<double>& shares) {
    const auto layers = static_cast<int>(traced.layer_ends.size());
    if (!shares.empty()) return deal_in_proportion(layers, by_stage(shares));
    const std::vector<double> bytes = size_layers(traced);
    const auto deal_with_head = [&](double head) {
        std::vector<double> taken(rooms.size());
        taken.back() = head;
        return balance(std::span(bytes).first(layers), by_stage({rooms.begin(), rooms.end()}), taken, 0);
    };
    // A prompt passes the head by, so while memory is ample, stages are more even in time if that counts for less.
    const Deal even_in_memory = deal_with_head(bytes.back());
    return even_in_memory.fullness > 0.5 ? even_in_memory.counts : deal_with_head(bytes.back() / 2).counts;
}

std::vector<Spread::Rank> describe(const mpi::Cluster& cluster, const mpi::ShareRecipe& recipe,
                                   std::span<const mpi::ShareFacts> shares, const Graph& traced) {
    std::vector<Spread::Rank> ranks;
    for (int rank = 0; rank < cluster.size(); ++rank) {
        const mpi::RankFacts& facts = cluster.ranks()[rank];
        ranks.push_back({facts.gpu.empty() ? facts.name : facts.name + ", " + facts.kernels,
                         cluster.uses_nccl() ? "a part of each layer, summed with NCCL" : "a part of each layer",
                         shares[rank].multiplied_bytes});
    }
    int reader = -1;
    for (int stage = 0, first = 0; const int count : recipe.layers_by_stage) {
        const int rank = rank_of_stage(stage++, cluster.size());
        const std::string layers = count > 1    ? fmt::format("layers {}-{}", first, first + count - 1)
                                   : count == 1 ? fmt::format("layer {}", first)
                                                : "no layers";
        ranks[rank].contents = rank == 0 ? layers + " and the head" : layers;
        if (reader < 0 && count > 0) reader = rank;
        first += count;
    }
    ranks[std::max(reader, 0)].weight_bytes += matrix_bytes(traced) - multiplied_bytes(traced);
    return ranks;
}

class StateSizer {
public:
    StateSizer(mpi::Cluster& cluster, const Graph& graph, const FitRequest& request, std::span<const size_t> rooms)
        : cluster_(cluster), graph_(graph), request_(request), rooms_(rooms) {}

    /// First the context, then images, and then more sequences.
    StateSize find(int contexts) {
        size_ = {1, std::min(request_.limits.images, StateSize::kFewImages)};
        if (const std::optional<std::string> fault = find_fault())
            fail("{}; use more ranks or a smaller --chunk, or give it more memory or a smaller share", *fault);
        const auto fits = [&] { return !find_fault(); };
        raise_while(size_.context_pages, divide_up(request_.limits.context, kPagePositions), fits);
        raise_while(size_.images, request_.limits.images, fits);
        raise_while(size_.parts, contexts * StateSize::kParts, fits);
        return size_;
    }

private:
    std::optional<std::string> find_fault() {
        Capacity capacity = size_.capacity(graph_, request_);
        const std::vector<Footprint> footprints = cluster_.measure(capacity);
        for (int rank = 0; rank < cluster_.size(); ++rank) {
            const size_t needed = footprints[rank].total();
            if (needed <= rooms_[rank]) continue;
            return fmt::format("{} has room for {}, and its share needs {}", cluster_.ranks()[rank].name,
                               format_bytes_beside(rooms_[rank], needed), format_bytes_beside(needed, rooms_[rank]));
        }
        return std::nullopt;
    }

    mpi::Cluster& cluster_;
    const Graph& graph_;
    const FitRequest& request_;
    std::span<const size_t> rooms_;
    StateSize size_;
};

}  // namespace

Spread spread_over(mpi::Cluster& cluster, const Model& model, const FitRequest& request, int contexts,
                   size_t reserved) {
    std::vector<size_t> rooms;
    for (const mpi::RankFacts& rank : cluster.ranks()) rooms.push_back(rank.room);
    const bool is_on_host = cluster.ranks().front().gpu.empty();
    if (is_on_host) rooms[0] -= std::min(rooms[0], reserved);
    if (is_on_host && request.host_bytes > 0) rooms[0] = std::min(rooms[0], request.host_bytes);

    mpi::ShareRecipe recipe{has_grafted_predictor(model.graph), model.feature_width > 0, request.limits.context};
    if (cluster.split() == mpi::Split::Layer) {
        recipe.layers_by_stage = deal_layers(model.graph, rooms, cluster.shares());
    } else {
        // Not by free memory, since the shares decide the last bits of the results.
        recipe.shares = cluster.shares().empty() ? std::vector(cluster.size(), 1.0) : cluster.shares();
    }
    const std::vector<mpi::ShareFacts> shares = cluster.prepare(recipe, model.graph);

    const StateSize size = StateSizer(cluster, model.graph, request, rooms).find(contexts);
    Spread spread{size.capacity(model.graph, request), size.limits(request)};
    spread.footprints = cluster.measure(spread.capacity);
    spread.host_bytes = is_on_host ? spread.footprints.front().total() : 0;
    for (int rank = 0; rank < cluster.size(); ++rank)
        spread.gpu_bytes += cluster.ranks()[rank].gpu.empty() ? 0 : spread.footprints[rank].total();
    spread.layout = digest_of(recipe.layers_by_stage, recipe.shares);
    for (const mpi::RankFacts& rank : cluster.ranks()) spread.layout = digest_of(spread.layout, rank.kernels);
    spread.ranks = describe(cluster, recipe, shares, model.graph);
    return spread;
}

}  // namespace quern
