#include "measure/op_meter.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

namespace quern {

void OpMeter::loaded(const Graph& graph) {
    costs_.clear();
    for (const Node& node : graph.nodes) costs_.emplace_back(graph, node, kv_type_);
    tallies_.assign(costs_.size(), {});
}

void OpMeter::will_compute(NodeId node, const Batch& batch, std::span<const ConstView> inputs) {
    if (current_ == nullptr) current_ = &tallies_[node];
    if (current_->total.calls == 0) current_->nodes.push_back(node);
    current_->total.cost += costs_[node].in(batch, inputs);
}

void OpMeter::starting() {
    if (times_ops_) stopwatch_ = {};
}

void OpMeter::finished() {
    OpTotal& total = std::exchange(current_, nullptr)->total;
    if (times_ops_) total.seconds += stopwatch_.seconds();
    ++total.calls;
}

OpLabel OpMeter::label_of(std::span<const NodeId> nodes) const {
    if (nodes.size() == 1) return costs_[nodes.front()].label();
    std::set<std::string> kinds;
    for (const NodeId node : nodes) kinds.insert(costs_[node].label().kind);
    return {fmt::format("{}", fmt::join(kinds, "+")), "", ""};
}

std::vector<OpTotal> OpMeter::take() {
    std::vector<OpTotal> totals;
    for (Tally& tally : tallies_) {
        if (tally.total.calls == 0) continue;
        const OpLabel label = label_of(tally.nodes);
        const auto found = std::ranges::find(totals, label, &OpTotal::label);
        OpTotal& total = found != totals.end() ? *found : totals.emplace_back(OpTotal{label});
        total.calls += tally.total.calls;
        total.seconds += tally.total.seconds;
        total.cost += tally.total.cost;
        tally.total = {};
        tally.nodes.clear();  // keeps its storage, so that the steps after a warm-up allocate nothing
    }
    std::ranges::stable_sort(totals, std::greater{}, &OpTotal::seconds);
    return totals;
}

}  // namespace quern
