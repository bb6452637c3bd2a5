#include "graph/ops.h"

namespace quern {

std::optional<int> op::Linear::sparse_input() const {
    for (const Step& step : steps) {
        if (step.is_sparse && !partner) return step.operand;
    }
    return std::nullopt;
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
