#include "graph/ops.h"

namespace quern {

std::optional<int> op::Linear::sparse_input() const {
    for (const Step& step : steps) {
        if (step.is_sparse && !partner) return step.operand;
    }
    return std::nullopt;
}

int cache_of(const Op& op) {
    if (const auto* store = std::get_if<op::Store>(&op)) return store->cache;
    const auto* attend = std::get_if<op::Attend>(&op);
    return attend != nullptr ? attend->cache : -1;
}

int slot_of(const Op& op) {
    if (const auto* previous = std::get_if<op::Previous>(&op)) return previous->slot;
    const auto* recur = std::get_if<op::Recur>(&op);
    return recur != nullptr ? recur->slot : -1;
}

std::vector<Matrix> multiplied_matrices(const Op& op) {
    std::vector<Matrix> matrices;
    if (const auto* linear = std::get_if<op::Linear>(&op)) {
        for (const op::Projection& part : linear->parts) matrices.push_back(part.weight);
        if (linear->partner) matrices.push_back(linear->partner->weight);
    } else if (const auto* mixture = std::get_if<op::Experts>(&op)) {
        for (const auto& expert : mixture->experts)
            matrices.insert(matrices.end(), {expert.gate, expert.up, expert.down});
    }
    return matrices;
}

}  // namespace quern
