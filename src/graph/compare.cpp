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

bool same_product(const auto& a, const auto& b) { return same(a.weight, b.weight) && same(a.bias, b.bias); }

bool same(const op::Elementwise& a, const op::Elementwise& b) { return same(a.steps[0], b.steps[0]); }

bool same(const op::Angles& a, const op::Angles& b) {
    return same(a.frequencies, b.frequencies) && a.magnitude == b.magnitude &&
           same(a.long_frequencies, b.long_frequencies) && a.short_context == b.short_context;
}

bool same(const op::Attend& a, const op::Attend& b) {
    return a.cache == b.cache && a.scale == b.scale && a.cap == b.cap && same(a.slopes, b.slopes) &&
           same(a.sinks, b.sinks) && same(a.by_distance, b.by_distance);
}

bool same(const op::Convolve& a, const op::Convolve& b) { return same(a.taps, b.taps); }
bool same(const op::Scan& a, const op::Scan& b) { return same(a.rates, b.rates); }

bool same(const op::Pick& a, const op::Pick& b) {
    return a.size == b.size && same(a.starts, b.starts) && a.repeats == b.repeats;
}

bool same(const op::Route& a, const op::Route& b) {
    return a.chosen == b.chosen && a.gating == b.gating && a.renormalises == b.renormalises &&
           same(a.groups, b.groups) && same(a.bias, b.bias) && same(a.scales, b.scales);
}

bool same(const op::Experts::Expert& a, const op::Experts::Expert& b) {
    return same_product(a.gate, b.gate) && same_product(a.up, b.up) && same_product(a.down, b.down);
}

bool same(const op::Projection& a, const op::Projection& b) { return same_product(a, b); }

template <class Item>
bool same(const std::vector<Item>& a, const std::vector<Item>& b) {
    return std::ranges::equal(a, b, [](const Item& x, const Item& y) { return same(x, y); });
}

bool same(const op::Linear& a, const op::Linear& b) { return same(a.parts, b.parts); }
bool same(const op::HeadLinear& a, const op::HeadLinear& b) { return same(a.heads, b.heads); }

bool same(const op::Experts& a, const op::Experts& b) {
    return a.chosen == b.chosen && same(a.gate_steps, b.gate_steps) && same(a.up_steps, b.up_steps) &&
           same(a.experts, b.experts);
}

bool same(const Node& a, const Node& b) {
    return a.inputs == b.inputs && a.width == b.width && a.rows == b.rows && a.op.index() == b.op.index() &&
           std::visit([&]<class T>(const T& op) { return same(op, std::get<T>(b.op)); }, a.op);
}

}  // namespace

bool computes_the_same(const Graph& a, const Graph& b) {
    const auto alike = [](const auto& x, const auto& y) { return same(x, y); };
    if (a.predictor && b.predictor ? !computes_the_same(*a.predictor, *b.predictor) : a.predictor != b.predictor)
        return false;
    return a.output == b.output && std::ranges::equal(a.nodes, b.nodes, alike) && a.caches == b.caches &&
           std::ranges::equal(a.slots, b.slots, alike);
}

}  // namespace quern
