#include "measure/op_cost.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/rounding.h"

namespace quern {

namespace {

/// In the order of `Op`.
constexpr std::array kKinds{"supplied",    "lookup",      "strength",      "norm",          "linear",    "head_linear",
                            "elementwise", "sum",         "mix",           "angles",        "sharpness", "rotate",
                            "store",       "attend",      "attend_latent", "select",        "previous",  "convolve",
                            "scan",        "recur",       "route",         "experts",       "slice",     "pick",
                            "join",        "keep_wanted", "keep_sighted",  "merge_sighted", "send",      "receive"};
static_assert(kKinds.size() == std::variant_size_v<Op>);

/// For one row.
Cost product_cost(std::span<const Matrix> matrices) {
    Cost cost;
    for (const Matrix& matrix : matrices)
        cost += {static_cast<double>(stored_bytes(*matrix)), 2 * static_cast<double>(matrix->elements())};
    return cost;
}

/// Each type once, such as "Q4_K+Q6_K".
std::string type_names(const std::vector<TensorType>& types) {
    std::string names;
    for (auto type = types.begin(); type != types.end(); ++type) {
        if (std::find(types.begin(), type, *type) == type) names += (names.empty() ? "" : "+") + type_name(*type);
    }
    return names;
}

/// Of one key or value.
double head_bytes(TensorType type, int head_size) {
    const int bits = KvType::code_bits(type);
    if (bits == 0) return static_cast<double>(row_bytes(type, head_size));
    constexpr double kScaleBytes = 2;
    return head_size * bits / 8.0 + kScaleBytes * divide_up(head_size, KvType::kBlock);
}

int positions_from(const Sight& sight, int begin) {
    int positions = 0;
    for (const PageRun& run : sight.runs) positions += std::max(0, std::min(sight.end, run.length) - begin);
    return positions;
}

int count_sequences(RowSet rows) {
    int count = 0;
    for (size_t i = 0; i < rows.size(); ++i) count += i == 0 || rows[i].sequence != rows[i - 1].sequence ? 1 : 0;
    return count;
}

}  // namespace

OpCost::OpCost(const Graph& graph, const Node& node, const KvType& kv_type) : rows_(node.rows) {
    const std::vector<Matrix> matrices = multiplied_matrices(node.op);
    std::vector<TensorType> types(matrices.size());
    std::ranges::transform(matrices, types.begin(), [](const Matrix& matrix) { return matrix->type; });
    label_ = {kKinds[node.op.index()], type_names(types), ""};

    if (std::holds_alternative<op::Linear>(node.op) || std::holds_alternative<op::HeadLinear>(node.op)) {
        const Cost cost = product_cost(matrices);
        bytes_per_step_ = cost.bytes;
        per_row_.operations = cost.operations;
        int outputs = 0;
        for (const Matrix& matrix : matrices) outputs += rows_of(matrix);
        label_.shape = fmt::format("{} x {}", outputs, columns_of(matrices.front()));
    } else if (const auto* mixture = std::get_if<op::Experts>(&node.op)) {
        for (const auto& expert : mixture->experts)
            experts_.push_back(product_cost(std::array{expert.gate.weight, expert.up.weight, expert.down.weight}));
        chosen_ = mixture->chosen;
        label_.shape = fmt::format("{} of {}, {} x {}", mixture->chosen, experts_.size(), rows_of(matrices.front()),
                                   columns_of(matrices.front()));
    } else if (const auto* lookup = std::get_if<op::Lookup>(&node.op)) {
        per_row_.bytes = static_cast<double>(lookup->table->row_size());
    } else if (const auto* store = std::get_if<op::Store>(&node.op)) {
        describe_cache(graph.caches[store->cache], kv_type);
    } else if (cache_ = cache_of(node.op); cache_ >= 0) {
        const CacheSpec& cache = graph.caches[cache_];
        const KvType type = kv_type.of(cache);
        describe_cache(cache, kv_type);
        const double value_bytes = cache.latent > 0 ? 0 : head_bytes(type.values, cache.head_size);
        // Each feature of a query is multiplied and added for its score, and so is each of its result.
        const int results = std::holds_alternative<op::Select>(node.op) ? 0 : node.width;
        per_position_ = {cache.heads * (head_bytes(type.keys, cache.head_size) + value_bytes),
                         2.0 * (graph.nodes[node.inputs[0]].width + results)};
        if (const auto* latent = std::get_if<op::AttendLatent>(&node.op)) most_read_ = latent->most_read;
    } else if (const auto* recur = std::get_if<op::Recur>(&node.op)) {
        const SlotSpec& slot = graph.slots[recur->slot];
        const double elements = static_cast<double>(slot.heads) * slot.rows * slot.columns;
        bytes_per_sequence_ = sizeof(float) * elements;
        // One to decay an element, and two each to add to it, read it, probe it and erase from it.
        per_row_.operations = elements * (node.inputs.size() > op::Recur::Probe ? 9 : 5);
        label_.shape = fmt::format("{} heads of {}", slot.heads, slot.columns);
    } else if (slot_of(node.op) >= 0) {
        bytes_per_sequence_ = static_cast<double>(sizeof(float)) * graph.slots[slot_of(node.op)].rows * node.width;
    }
}

void OpCost::describe_cache(const CacheSpec& cache, const KvType& type) {
    label_.type = type_names({type.of(cache).keys, type.of(cache).values});
    label_.shape = fmt::format("{} heads of {}", cache.heads, cache.head_size);
    if (cache.window > 0) label_.shape += fmt::format(", window {}", cache.window);
}

Cost OpCost::in(const Batch& batch, std::span<const ConstView> inputs) const {
    const RowSet rows = batch.rows(rows_);
    const auto count = static_cast<int>(rows.size());
    if (cache_ >= 0) return of_attention(batch, rows);
    if (!experts_.empty()) return inputs.empty() ? of_likely_experts(count) : of_experts(count, inputs[1]);
    const double state = bytes_per_sequence_ > 0 ? bytes_per_sequence_ * count_sequences(rows) : 0;
    return {bytes_per_step_ + state + per_row_.bytes * count, per_row_.operations * count};
}

Cost OpCost::of_attention(const Batch& batch, RowSet rows) const {
    Cost cost;
    const PageRun* runs = nullptr;
    int read_up_to = 0;  // by the earlier rows that see the same runs
    for (const Row& row : rows) {
        Sight sight = batch.sight(cache_, row);
        if (most_read_ > 0) sight.end = std::min(sight.end, most_read_);
        if (sight.runs.data() != runs) read_up_to = 0;
        cost += {per_position_.bytes * positions_from(sight, std::max(sight.begin, read_up_to)),
                 per_position_.operations * positions_from(sight, sight.begin)};
        runs = sight.runs.data();
        read_up_to = std::max(read_up_to, sight.end);
    }
    return cost;
}

Cost OpCost::of_likely_experts(int rows) const {
    const double chance = static_cast<double>(chosen_) / static_cast<double>(experts_.size());
    Cost cost;
    for (const Cost& expert : experts_)
        cost += {expert.bytes * (1 - std::pow(1 - chance, rows)), expert.operations * chance * rows};
    return cost;
}

Cost OpCost::of_experts(int rows, ConstView weights) const {
    Cost cost;
    for (size_t expert = 0; expert < experts_.size(); ++expert) {
        int users = 0;
        for (int row = 0; row < rows; ++row) users += weights.row(row)[expert] != 0 ? 1 : 0;
        if (users > 0) cost += {experts_[expert].bytes, experts_[expert].operations * users};
    }
    return cost;
}

}  // namespace quern
