#include "graph/ranks/narrow.h"

#include <algorithm>
#include <utility>

#include "checkpoint/made_rows.h"

namespace quern {

namespace {

/// Of a table whose rows are `width` long. Null stays null.
Constant columns(const Constant& table, int width, const Features& kept) {
    if (!table) return nullptr;
    std::vector<float> values;
    for (size_t row = 0; row < table->size(); row += width) {
        for (const int column : kept) values.push_back((*table)[row + column]);
    }
    return make_constant(std::move(values));
}

Constant elements(const Constant& vector, const Features& kept) {
    return vector ? columns(vector, static_cast<int>(vector->size()), kept) : nullptr;
}

void narrow_steps(std::vector<Step>& steps, const Features& kept) {
    for (Step& step : steps) step.constant = elements(step.constant, kept);
}

Matrix rows_of_matrix(const Matrix& matrix, const Features& kept) {
    if (std::ssize(kept) == rows_of(matrix)) return matrix;
    return make_matrix(are_adjacent(kept) ? some_rows(*matrix, kept.front(), std::ssize(kept))
                                          : reordered(*matrix, kept));
}

Matrix columns_of_matrix(const Matrix& matrix, const Features& kept) {
    return make_matrix(some_columns(*matrix, kept.front(), std::ssize(kept)));
}

void narrow_hidden(op::Experts::Expert& expert, const Features& kept, bool has_bias) {
    const int hidden = rows_of(expert.up.weight);
    for (op::Experts::Product* product : {&expert.gate, &expert.up}) {
        product->weight = rows_of_matrix(product->weight, kept);
        product->bias = elements(product->bias, kept);
        for (op::Experts::Update& update : product->updates) update.up = columns(update.up, hidden, kept);
    }
    expert.down.weight = columns_of_matrix(expert.down.weight, kept);
    if (!has_bias) expert.down.bias = nullptr;
    for (op::Experts::Update& update : expert.down.updates)
        update.down = elements(update.down, features_of_runs(kept, update.rank));
}

void narrow_attention(op::Attend& attend, const Features& heads) {
    attend.slopes = elements(attend.slopes, heads);
    attend.sinks = elements(attend.sinks, heads);
    attend.by_distance = elements(attend.by_distance, features_of_runs(heads, 2 * attend.reach + 1));
}

void narrow_pick(op::Pick& pick, const Features& runs, const Features& read) {
    std::vector<float> starts = *elements(pick.starts, runs);
    for (float& start : starts)
        start = static_cast<float>(std::ranges::lower_bound(read, static_cast<int>(start)) - read.begin());
    pick.starts = make_constant(std::move(starts));
}

}  // namespace

op::Projection Narrower::rows(const op::Projection& projection, const Features& features) {
    Matrix& made = made_[{projection.weight, features}];
    if (!made) made = rows_of_matrix(projection.weight, features);
    return {made, elements(projection.bias, features)};
}

Op Narrower::narrow(const Graph& graph, const Node& node, const Features& features, const Features& read) {
    Op op = node.op;
    const auto units = [&] { return runs_in(features, unit_of(graph, node)); };
    if (auto* pick = std::get_if<op::Pick>(&op)) narrow_pick(*pick, units(), read);
    if (std::ssize(features) == node.width) return op;

    if (auto* linear = std::get_if<op::Linear>(&op)) linear->parts = {rows(linear->parts.front(), features)};
    if (auto* elementwise = std::get_if<op::Elementwise>(&op)) narrow_steps(elementwise->steps, features);
    if (auto* attend = std::get_if<op::Attend>(&op)) narrow_attention(*attend, units());
    if (auto* convolve = std::get_if<op::Convolve>(&op)) convolve->taps = columns(convolve->taps, node.width, features);
    if (auto* scan = std::get_if<op::Scan>(&op)) scan->rates = columns(scan->rates, node.width, features);
    if (auto* by_head = std::get_if<op::HeadLinear>(&op)) {
        const std::vector<op::Projection> all = std::exchange(by_head->heads, {});
        for (const int head : units()) by_head->heads.push_back(all[head]);
    }
    return op;
}

Op term_of(const Op& op, const Division& division, int rank) {
    const Features own = features_from(division.cuts[rank], division.cuts[rank + 1]);
    const bool has_bias = rank == division.holders.front();
    if (const auto* whole = std::get_if<op::Linear>(&op)) {
        const auto& [weight, bias] = whole->parts.front();
        op::Linear linear;
        linear.parts = {{columns_of_matrix(weight, own), has_bias ? bias : nullptr}};
        return linear;
    }
    op::Experts mixture = std::get<op::Experts>(op);
    if (division.cuts_between_experts) {
        mixture.experts = std::vector(mixture.experts.begin() + own.front(), mixture.experts.begin() + own.back() + 1);
        mixture.chosen = std::min(mixture.chosen, static_cast<int>(own.size()));
        return mixture;
    }
    for (op::Experts::Expert& expert : mixture.experts) narrow_hidden(expert, own, has_bias);
    narrow_steps(mixture.gate_steps, own);
    narrow_steps(mixture.up_steps, own);
    return mixture;
}

}  // namespace quern
