#include "graph/ranks/division.h"

#include <algorithm>
#include <numeric>

#include "base/proportion.h"
#include "base/rounding.h"
#include "graph/readers.h"

namespace quern {

namespace {

using enum Division::Kind;

/// Cuts fall on multiples of this where that leaves them fine enough, so that kernels get whole vectors.
constexpr int kRoundCut = 32;
/// A product that widens its input more than this, such as an adapter's second half, is too cheap to be worth a sum.
constexpr int kMostWidening = 5;
/// So is one with fewer columns.
constexpr int kFewestColumns = 8;
/// Cutting every expert keeps all ranks busy whichever are chosen, so it may be this uneven before whole ones are
/// dealt.
constexpr double kMostUnevenness = 1.15;

template <class... Ops>
bool is_one_of(const Node& node) {
    return (std::holds_alternative<Ops>(node.op) || ...);
}

Cuts cut(int things, int grain, std::span<const double> shares) {
    Cuts cuts{0};
    for (const int runs : deal_in_proportion(divide_up(things, grain), shares))
        cuts.push_back(std::min(cuts.back() + runs * grain, things));
    return cuts;
}

Division terms_cut_at(Cuts cuts) {
    Division division{.kind = Terms, .is_summed = true, .cuts = std::move(cuts)};
    for (const Piece& piece : pieces_of(0, division.cuts)) division.holders.push_back(piece.rank);
    return division;
}

Division in_runs_of(int64_t grain, const Node& node) {
    return grain < node.width ? Division{Divisible, static_cast<int>(grain)} : Division();
}

int block_of(const Matrix& matrix) { return block_size(matrix->type).value().weights; }

class Divider {
public:
    Divider(const Graph& graph, std::span<const double> shares)
        : graph_(graph), shares_(shares), ranks_(static_cast<int>(shares.size())), readers_(count_readers(graph)) {}

    std::vector<Division> run() && {
        for (const Node& node : graph_.nodes) divisions_.push_back(division_of(node));
        return std::move(divisions_);
    }

private:
    Division division_of(const Node& node) {
        if (const auto* linear = std::get_if<op::Linear>(&node.op)) return divide_product(*linear, node);
        if (const auto* mixture = std::get_if<op::Experts>(&node.op)) return divide_experts(*mixture);
        if (const auto* attend = std::get_if<op::Attend>(&node.op)) return divide_attention(*attend, node);
        if (is_one_of<op::AttendLatent, op::HeadLinear, op::Recur>(node))
            return in_runs_of(unit_of(graph_, node), node);
        if (gathers_input(node)) return {.kind = Divisible, .gathered = cut_by_grain(node.inputs[0])};
        if (keeps_terms(node)) return carry_terms(node);
        return follow_inputs(node);
    }

    /// The coarsest grain that is fine enough. One that ignores heads makes two ranks compute the head that it cuts.
    int choose_grain(int features, int preferred, int block) const {
        const int aligned = std::lcm(preferred, block);
        if (const int round = std::lcm(aligned, kRoundCut); features / round >= 4 * ranks_) return round;
        return aligned == preferred || features / aligned >= ranks_ ? aligned : block;
    }

    Division divide_product(const op::Linear& linear, const Node& node) const {
        const Matrix& weight = linear.parts.front().weight;
        const Division& input = divisions_[node.inputs[0]];
        const int columns = columns_of(weight);
        const int grain = choose_grain(columns, input.grain, block_of(weight));
        if (input.kind != Divisible) return in_runs_of(1, node);
        if (columns < kFewestColumns || int64_t{columns} * kMostWidening < node.width) return {};
        return grain < columns ? terms_cut_at(cut(columns, grain, shares_)) : in_runs_of(1, node);
    }

    Division divide_experts(const op::Experts& mixture) const {
        const int hidden = columns_of(mixture.experts.front().down.weight);
        int block = 1;
        for (const op::Experts::Expert& expert : mixture.experts) block = std::lcm(block, block_of(expert.down.weight));
        const Cuts cuts = cut(hidden, choose_grain(hidden, 1, block), shares_);
        const double total = std::accumulate(shares_.begin(), shares_.end(), 0.0);
        bool is_even = true;
        for (int rank = 0; rank < ranks_; ++rank)
            is_even &= cuts[rank + 1] - cuts[rank] <= kMostUnevenness * hidden * shares_[rank] / total;
        Division division = terms_cut_at(is_even ? cuts : cut(static_cast<int>(mixture.experts.size()), 1, shares_));
        division.cuts_between_experts = !is_even;
        return division;
    }

    /// Query heads that share a cached head stay together, unless several ranks can each have a copy of just that one.
    Division divide_attention(const op::Attend& attend, const Node& node) const {
        const CacheSpec& cache = graph_.caches[attend.cache];
        return in_runs_of(
            ranks_ > cache.heads && ranks_ % cache.heads == 0 ? cache.head_size : node.width / cache.heads, node);
    }

    /// A norm over all heads or all hidden features, as in BitNet, would make every rank compute them all.
    bool gathers_input(const Node& node) const {
        if (!is_one_of<op::Norm>(node) || unit_of(graph_, node) < node.width || node.rows.of == Rows::Of::Patches)
            return false;
        const NodeId input = node.inputs[0];
        return divisions_[input].kind == Divisible && readers_[input] == 1 &&
               !is_one_of<op::Linear, op::Slice>(graph_.nodes[input]);
    }

    Cuts cut_by_grain(NodeId id) const {
        const int width = graph_.nodes[id].width;
        return cut(width, choose_grain(width, divisions_[id].grain, 1), shares_);
    }

    bool can_stay_terms(NodeId id) const { return divisions_[id].kind == Terms && readers_[id] == 1; }

    /// Terms can be added and scaled before they are summed, so a mixture and its shared expert take one exchange.
    bool keeps_terms(const Node& node) const {
        const auto* elementwise = std::get_if<op::Elementwise>(&node.op);
        if (elementwise == nullptr || elementwise->steps.front().is_sparse) return false;
        const Function function = elementwise->steps.front().function;
        const auto terms = std::ranges::count_if(node.inputs, [&](NodeId id) { return can_stay_terms(id); });
        return (function == Function::Add && terms == 2) || (function == Function::Multiply && terms == 1);
    }

    Division carry_terms(const Node& node) {
        Division division{.kind = Terms, .is_summed = true};
        for (const NodeId input : node.inputs) {
            if (!can_stay_terms(input)) continue;
            divisions_[input].is_summed = false;
            std::vector<int> both;
            std::ranges::set_union(division.holders, divisions_[input].holders, std::back_inserter(both));
            division.holders = std::move(both);
        }
        return division;
    }

    Division follow_inputs(const Node& node) const {
        int64_t grain = unit_of(graph_, node);
        bool is_divisible = false;
        for (const NodeId id : node.inputs) {
            const Division& input = divisions_[id];
            // The residual stream is needed whole, even if something divisible has been added to it.
            if (is_one_of<op::Elementwise>(node) && (input.kind == Terms || is_one_of<op::Mix>(graph_.nodes[id])))
                return {};
            is_divisible |= input.kind == Divisible;
            if (graph_.nodes[id].width == node.width && grain < node.width) grain = std::lcm(grain, input.grain);
        }
        return is_divisible ? in_runs_of(grain, node) : Division();
    }

    const Graph& graph_;
    std::span<const double> shares_;
    int ranks_;
    std::vector<int> readers_;
    std::vector<Division> divisions_;
};

}  // namespace

int unit_of(const Graph& graph, const Node& node) {
    if (const auto* norm = std::get_if<op::Norm>(&node.op)) return norm->size;
    if (const auto* sum = std::get_if<op::Sum>(&node.op)) return sum->size;
    if (const auto* pick = std::get_if<op::Pick>(&node.op)) return pick->size;
    if (const auto* rotate = std::get_if<op::Rotate>(&node.op)) return rotate->head_size;
    if (const auto* by_head = std::get_if<op::HeadLinear>(&node.op)) return rows_of(by_head->heads.front().weight);
    if (const auto* join = std::get_if<op::Join>(&node.op))
        return join->size > 0 ? node.width / (graph.nodes[node.inputs[0]].width / join->size) : 1;
    if (is_one_of<op::Attend>(node)) return graph.caches[cache_of(node.op)].head_size;
    if (is_one_of<op::AttendLatent>(node)) return graph.caches[cache_of(node.op)].latent;
    if (is_one_of<op::Recur>(node)) return graph.slots[slot_of(node.op)].columns;
    const bool is_by_feature =
        is_one_of<op::Linear, op::Elementwise, op::Strength, op::Slice, op::Previous, op::Convolve, op::Scan,
                  op::KeepWanted, op::KeepSighted, op::MergeSighted>(node);
    return is_by_feature ? 1 : node.width;
}

std::vector<Division> divide(const Graph& graph, std::span<const double> shares) {
    return Divider(graph, shares).run();
}

std::vector<Piece> pieces_of(NodeId node, const Cuts& cuts) {
    std::vector<Piece> pieces;
    for (int rank = 0; rank + 1 < std::ssize(cuts); ++rank) {
        if (cuts[rank] < cuts[rank + 1]) pieces.push_back({node, rank, cuts[rank], cuts[rank + 1]});
    }
    return pieces;
}

std::vector<Piece> cut_result(const Graph& graph, std::span<const Division> divisions, std::span<const double> shares,
                              NodeId result) {
    const Node& node = graph.nodes[result];
    std::vector<Piece> pieces;
    // Logits are cut alike whatever is joined to them, so that a head which serves two results is held once.
    if (const auto* join = std::get_if<op::Join>(&node.op); join != nullptr && join->size == 0) {
        for (const NodeId input : node.inputs)
            std::ranges::copy(cut_result(graph, divisions, shares, input), std::back_inserter(pieces));
        return pieces;
    }
    if (divisions[result].kind != Divisible) return {{result, 0, 0, node.width}};
    return pieces_of(result, cut(node.width, std::lcm(divisions[result].grain, kRoundCut), shares));
}

}  // namespace quern
