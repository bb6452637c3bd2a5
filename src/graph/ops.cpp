#include "graph/ops.h"

namespace quern {

std::optional<int> op::Linear::sparse_input() const {
    for (const Step& step : steps) {
        if (step.is_sparse && !partner) return step.operand;
    }
    return std::nullopt;
}

int cache_of(const Op& op) {
    const auto cache = [](const auto& held) {
        if constexpr (requires { held.cache; }) return held.cache;
        return -1;
    };
    return std::visit(cache, op);
}

int slot_of(const Op& op) {
    const auto slot = [](const auto& held) {
        if constexpr (requires { held.slot; }) return held.slot;
        return -1;
    };
    return std::visit(slot, op);
}

std::vector<Matrix> multiplied_matrices(const Op& op) {
    std::vector<Matrix> matrices;
    if (const auto* linear = std::get_if<op::Linear>(&op)) {
        for (const op::Projection& part : linear->parts) matrices.push_back(part.weight);
        if (linear->partner) matrices.push_back(linear->partner->weight);
    } else if (const auto* by_head = std::get_if<op::HeadLinear>(&op)) {
        for (const op::Projection& head : by_head->heads) matrices.push_back(head.weight);
    } else if (const auto* mixture = std::get_if<op::Experts>(&op)) {
        for (const auto& expert : mixture->experts)
            matrices.insert(matrices.end(), {expert.gate.weight, expert.up.weight, expert.down.weight});
    }
    return matrices;
}

}  // namespace quern
