#include "layers/mixture.h"

namespace quern {

Mixture::Mixture(const Weights& block, const Names& names, const Shape& shape, Function activation)
    : router_(make_matrix(block.matrix(names.router, shape.experts, shape.width))),
      routing_(shape.routing),
      renormalises_(shape.renormalises),
      experts_{{}, shape.routing.chosen, activation} {
    const auto [gates, ups] =
        block.matrix_pairs({names.gate, names.up}, names.joined_gate_up, shape.experts, shape.hidden, shape.width);
    const std::vector<Tensor> downs = block.matrices(names.down, shape.experts, shape.width, shape.hidden);
    for (int i = 0; i < shape.experts; ++i)
        experts_.experts.push_back({make_matrix(gates[i]), make_matrix(ups[i]), make_matrix(downs[i])});
}

Value Mixture::choose(Value x) const {
    const Value logits = project(x, {router_, nullptr});
    const Value among_chosen = route(logits, routing_);
    if (renormalises_) return among_chosen;
    // For the chosen experts the two differ by one factor, and the others add nothing to these sums.
    const int count = logits.width();
    const Value among_all = route(logits, {count, routing_.gating});
    return among_chosen * sum(among_all * among_chosen, count) / sum(square(among_chosen), count);
}

}  // namespace quern
