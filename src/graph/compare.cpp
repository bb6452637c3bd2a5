#include "graph/compare.h"

#include <algorithm>
#include <array>
#include <bit>

namespace quern {

namespace {

bool same(const Constant& a, const Constant& b) { return a && b ? *a == *b : a == b; }
bool same(const Matrix& a, const Matrix& b) { return a->name == b->name && a->part == b->part && a->shape == b->shape; }

/// For what holds only numbers.
template <class Plain>
bool same(const Plain& a, const Plain& b) {
    using Bytes = std::array<std::byte, sizeof(Plain)>;
    if constexpr (std::is_empty_v<Plain>) {
        return true;
    } else {
        return std::bit_cast<Bytes>(a) == std::bit_cast<Bytes>(b);
    }
}

bool same(const Step& a, const Step& b) {
    return a.function == b.function && same(a.constant, b.constant) && a.is_sparse == b.is_sparse;
}

bool same(const op::Lookup& a, const op::Lookup& b) {
    return same(a.table, b.table) && a.by == b.by && a.label == b.label && a.first_row_for_rest == b.first_row_for_rest;
}

bool same(const op::Norm& a, const op::Norm& b) {
    return a.kind == b.kind && a.size == b.size && a.epsilon == b.epsilon && same(a.gain, b.gain) &&
           same(a.bias, b.bias);
}

bool same(const op::Linear& a, const op::Linear& b) {
    return same(a.parts[0].weight, b.parts[0].weight) && same(a.parts[0].bias, b.parts[0].bias);
}

bool same(const op::Elementwise& a, const op::Elementwise& b) { return same(a.steps[0], b.steps[0]); }

bool same(const op::Angles& a, const op::Angles& b) {
    return same(a.frequencies, b.frequencies) && a.magnitude == b.magnitude;
}

bool same(const op::Experts& a, const op::Experts& b) {
    const auto same_matrix = [](const Matrix& x, const Matrix& y) { return same(x, y); };
    return a.chosen == b.chosen && a.activation == b.activation &&
           std::ranges::equal(multiplied_matrices(a), multiplied_matrices(b), same_matrix);
}

bool same(const Node& a, const Node& b) {
    return a.inputs == b.inputs && a.width == b.width && a.rows == b.rows && a.op.index() == b.op.index() &&
           std::visit([&]<class T>(const T& op) { return same(op, std::get<T>(b.op)); }, a.op);
}

}  // namespace

bool computes_the_same(const Graph& a, const Graph& b) {
    const auto alike = [](const auto& x, const auto& y) { return same(x, y); };
    return a.output == b.output && std::ranges::equal(a.nodes, b.nodes, alike) &&
           std::ranges::equal(a.caches, b.caches, alike) && std::ranges::equal(a.slots, b.slots, alike);
}

}  // namespace quern
