#include "layers/mixture.h"

namespace quern {

Mixture::Mixture(const Weights& block, const Names& names, const Shape& shape, Function activation)
    : router_(make_matrix(block.matrix(names.router, shape.experts, shape.width))),
      routing_(shape.routing),
      experts_{{}, shape.routing.chosen, activation} {
    const auto [gates, ups] =
        block.matrix_pairs({names.gate, names.up}, names.joined_gate_up, shape.experts, shape.hidden, shape.width);
    const std::vector<Tensor> downs = block.matrices(names.down, shape.experts, shape.width, shape.hidden);
    for (int i = 0; i < shape.experts; ++i)
        experts_.experts.push_back({make_matrix(gates[i]), make_matrix(ups[i]), make_matrix(downs[i])});
}

Value Mixture::choose(Value x) const { return route(project(x, {router_, nullptr}), routing_); }

}  // namespace quern
