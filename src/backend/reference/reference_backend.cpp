#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <utility>

#include "backend/reference/reference_caches.h"
#include "base/error.h"

namespace quern {

namespace {

using Vector = std::vector<double>;

Vector weight_row(const Matrix& matrix, int index) {
    std::vector<float> values(columns_of(matrix));
    matrix->decode_row(index, values);
    return {values.begin(), values.end()};
}

double dot(const double* a, const double* b, size_t size) { return std::inner_product(a, a + size, b, 0.0); }

Vector projected(const op::Projection& projection, const Vector& x) {
    Vector y(rows_of(projection.weight));
    for (int i = 0; i < std::ssize(y); ++i) {
        y[i] = dot(weight_row(projection.weight, i).data(), x.data(), x.size()) +
               (projection.bias ? (*projection.bias)[i] : 0);
    }
    return y;
}

Vector normalized(const op::Norm& norm, Vector row) {
    const size_t size = norm.size;
    for (double* x = row.data(); x != row.data() + row.size(); x += size) {
        const double mean = norm.kind == op::Norm::Kind::Layer ? std::accumulate(x, x + size, 0.0) / size : 0;
        for (size_t i = 0; i < size; ++i) x[i] -= mean;
        const double deviation = std::sqrt(dot(x, x, size) / size + norm.epsilon);
        for (size_t i = 0; i < size; ++i)
            x[i] = x[i] / deviation * (norm.gain ? (*norm.gain)[i] : 1) + (norm.bias ? (*norm.bias)[i] : 0);
    }
    return row;
}

double applied(Function function, double x, double operand) {
    switch (function) {
        case Function::Add: return x + operand;
        case Function::Multiply: return x * operand;
        case Function::Subtract: return x - operand;
        case Function::Divide: return x / operand;
        case Function::Min: return std::min(x, operand);
        case Function::Max: return std::max(x, operand);
        case Function::Relu: return std::max(x, 0.0);
        case Function::Silu: return x / (1 + std::exp(-x));
        case Function::GeluTanh:
            return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
        case Function::GeluErf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
        case Function::Sigmoid: return 1 / (1 + std::exp(-x));
        case Function::Softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
        case Function::Tanh: return std::tanh(x);
        case Function::Exp: return std::exp(x);
        case Function::Sqrt: return std::sqrt(x);
        case Function::Square: return x * x;
    }
    return x;
}

/// The indices of the `count` largest, from the largest down.
std::vector<int> best_of(const Vector& scores, size_t count) {
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return scores[i]; });
    order.resize(std::min(count, order.size()));
    return order;
}

/// Minus infinity takes the place of the scores outside the best groups.
Vector within_best_groups(const Vector& scores, op::Route::Groups groups) {
    const auto size = std::ssize(scores) / groups.count;
    Vector merits(groups.count);
    for (int group = 0; group < groups.count; ++group) {
        const Vector own(scores.begin() + group * size, scores.begin() + (group + 1) * size);
        for (const int expert : best_of(own, groups.judged_by)) merits[group] += own[expert];
    }
    Vector kept(scores.size(), -HUGE_VAL);
    for (const int group : best_of(merits, groups.kept))
        std::copy_n(scores.begin() + group * size, size, kept.begin() + group * size);
    return kept;
}

class ReferenceBackend : public Backend {
public:
    ReferenceBackend(Graph graph, const Capacity& capacity) : graph_(std::move(graph)), caches_(graph_, capacity) {}

    ConstView run(const Batch& batch) override {
        if (batch.is_image() && batch.image_part() > 0) return {};  // the first part has done it all
        for (const PageCopy& copy : batch.page_copies()) caches_.copy(copy);
        results_.assign(graph_.size(), {});
        for (NodeId id = 0; id < graph_.size(); ++id) {
            const Node& node = graph_.nodes[id];
            for (int row = 0; row < std::ssize(batch.rows(node.rows)); ++row) {
                const Place at{batch, node, row, batch.rows(node.rows)[row]};
                results_[id].push_back(std::visit([&](const auto& op) { return compute(op, at); }, node.op));
                if (const int slot = slot_of(node.op); slot >= 0 && at.row.kept_slot != kNoPage)
                    slots_[{slot, at.row.kept_slot}] = slots_.at({slot, batch.slots(at.row).write});
            }
        }
        // A graph that was not pruned has every row.
        const Node& output = graph_.nodes[graph_.output];
        output_.clear();
        for (const Row& wanted : batch.rows({Rows::Of::Tokens, true})) {
            const Vector& row = results_[graph_.output][find_row(batch.rows(output.rows), wanted)];
            output_.insert(output_.end(), row.begin(), row.end());
        }
        return {output_.data(), static_cast<size_t>(output.width)};
    }

    ConstView exported(int index) override {
        const NodeId id = graph_.exports[index];
        output_.clear();
        for (const Vector& row : results_[id]) output_.insert(output_.end(), row.begin(), row.end());
        return {output_.data(), static_cast<size_t>(graph_.nodes[id].width)};
    }

private:
    /// One row of one node.
    struct Place {
        const Batch& batch;
        const Node& node;
        int index;
        const Row& row;
    };

    /// An input's row for the same token or patch. Empty if it has none.
    Vector input(const Place& at, int index) const {
        const NodeId id = at.node.inputs[index];
        const int row = find_row(at.batch.rows(graph_.nodes[id].rows), at.row);
        return row >= 0 ? results_[id][row] : Vector();
    }

    /// The state that the row's token finds, and then changes.
    Vector& state_of(const Place& at, int slot) {
        const auto [read, write] = at.batch.slots(at.row);
        if (at.index == 0 || at.batch.rows(at.node.rows)[at.index - 1].sequence != at.row.sequence) {
            const SlotSpec spec = graph_.slots[slot];
            const int size = spec.heads * spec.rows * spec.columns;
            slots_[{slot, write}] = read == kNoPage ? Vector(size) : slots_.at({slot, read});
        }
        return slots_.at({slot, write});
    }

    Vector chained(const std::vector<Step>& steps, const Place& at, Vector y, const Vector& partner = {}) const {
        for (const Step& step : steps) {
            Vector operand(y.size());
            if (step.constant) operand.assign(step.constant->begin(), step.constant->end());
            if (step.reads_value()) operand = step.operand == Step::kPartner ? partner : input(at, step.operand);
            for (size_t i = 0; i < y.size(); ++i) y[i] = applied(step.function, y[i], operand[i]);
        }
        return y;
    }

    Vector compute(const op::Supplied& /*op*/, const Place& at) const {
        return at.row.supplied != nullptr ? Vector(at.row.supplied, at.row.supplied + at.node.width) : input(at, 0);
    }

    static Vector compute(const op::Strength& op, const Place& at) {
        Vector y(at.node.width, at.batch.strength(op, at.row));
        return y;
    }

    static Vector compute(const op::Lookup& op, const Place& at) {
        const int index = at.batch.table_row(op.by, op.label, rows_of(op.table), at.row);
        return index >= 0 ? weight_row(op.table, index) : Vector(at.node.width);
    }

    Vector compute(const op::Norm& op, const Place& at) const { return normalized(op, input(at, 0)); }

    Vector compute(const op::Linear& op, const Place& at) const {
        const Vector x = op.norm ? normalized(*op.norm, input(at, 0)) : input(at, 0);
        Vector y;
        for (const op::Projection& part : op.parts) std::ranges::copy(projected(part, x), std::back_inserter(y));
        return chained(op.steps, at, y, op.partner ? projected(*op.partner, x) : Vector());
    }

    Vector compute(const op::HeadLinear& op, const Place& at) const {
        const Vector x = input(at, 0);
        Vector y;
        for (auto next = x.begin(); const op::Projection& head : op.heads) {
            const auto own = std::exchange(next, next + columns_of(head.weight));
            std::ranges::copy(projected(head, {own, next}), std::back_inserter(y));
        }
        return y;
    }

    Vector compute(const op::Elementwise& op, const Place& at) const { return chained(op.steps, at, input(at, 0)); }

    Vector compute(const op::Sum& op, const Place& at) const {
        Vector y = input(at, 0);
        for (auto run = y.begin(); run != y.end(); run += op.size)
            std::fill_n(run, op.size, std::accumulate(run, run + op.size, 0.0));
        return y;
    }

    Vector compute(const op::Mix& op, const Place& at) const {
        const Vector matrix = input(at, 0);
        const Vector vectors = input(at, 1);
        const size_t size = op.size;
        const size_t count = vectors.size() / size;
        Vector y(at.node.width);
        for (size_t i = 0; i < y.size(); ++i) {
            for (size_t l = 0; l < count; ++l) y[i] += matrix[i / size * count + l] * vectors[l * size + i % size];
        }
        return y;
    }

    static Vector compute(const op::Angles& op, const Place& at) {
        const size_t pairs = op.frequencies->size();
        Vector y(2 * pairs);
        for (size_t pair = 0; pair < pairs; ++pair) {
            const double angle = static_cast<float>(at.row.position) * (*op.frequencies)[pair];  // an F32 product
            y[pair] = op.magnitude * std::cos(angle);
            y[pairs + pair] = op.magnitude * std::sin(angle);
        }
        return y;
    }

    static Vector compute(const op::Sharpness& op, const Place& at) {
        const int periods = (at.row.position + op.offset) / op.period;
        return {1 + op.growth * std::log1p(periods)};
    }

    Vector compute(const op::Rotate& op, const Place& at) const {
        const Vector x = input(at, 0);
        const Vector angles = input(at, 1);
        Vector y = x;
        for (int head = 0; head < at.node.width; head += op.head_size) {
            for (int pair = 0; pair < op.pairs; ++pair) {
                const bool adjacent = op.pairing == op::Rotate::Pairing::Adjacent;
                const int a = head + (adjacent ? 2 * pair : pair);
                const int b = a + (adjacent ? 1 : op.pairs);
                y[a] = x[a] * angles[pair] - x[b] * angles[op.pairs + pair];
                y[b] = x[b] * angles[pair] + x[a] * angles[op.pairs + pair];
            }
        }
        return y;
    }

    Vector compute(const op::Store& op, const Place& at) {
        caches_.store(op, at.batch, at.row, input(at, 0), input(at, at.node.inputs.size() > 1 ? 1 : 0));
        return {};
    }

    Vector compute(const op::Attend& op, const Place& at) const {
        return caches_.attend(op, at.batch, at.row, input(at, 0));
    }

    Vector compute(const op::AttendLatent& op, const Place& at) const {
        return caches_.attend(op, at.batch, at.row, input(at, 0), at.node.inputs.size() > 1 ? input(at, 1) : Vector());
    }

    Vector compute(const op::Select& op, const Place& at) const {
        const std::vector<int> best =
            best_of(caches_.scores(op, at.batch, at.row, input(at, 0), input(at, 1)), at.node.width);
        Vector y(best.begin(), best.end());
        std::ranges::sort(y);
        y.resize(at.node.width, -1);
        return y;
    }

    Vector compute(const op::Previous& op, const Place& at) {
        return std::exchange(state_of(at, op.slot), input(at, 0));
    }

    Vector compute(const op::Convolve& op, const Place& at) {
        Vector& latest = state_of(at, op.slot);
        std::ranges::copy(input(at, 0), std::back_inserter(latest));
        Vector y(at.node.width);
        for (size_t i = 0; i < latest.size(); ++i) y[i % y.size()] += (*op.taps)[i] * latest[i];
        latest.erase(latest.begin(), latest.begin() + at.node.width);
        return y;
    }

    Vector compute(const op::Scan& op, const Place& at) {
        const Vector x = input(at, op::Scan::X);
        const Vector step = input(at, op::Scan::StepSize);
        const Vector write = input(at, op::Scan::Write);
        const Vector read = input(at, op::Scan::Read);
        Vector& state = state_of(at, op.slot);
        Vector y(x.size());
        for (size_t i = 0; i < state.size(); ++i) {
            const size_t n = i / x.size();
            const size_t c = i % x.size();
            state[i] = std::exp(step[c] * (*op.rates)[i]) * state[i] + step[c] * x[c] * write[n];
            y[c] += state[i] * read[n];
        }
        return y;
    }

    Vector compute(const op::Recur& op, const Place& at) {
        std::vector<Vector> x(op::Recur::Erase + 1, Vector(at.node.width));
        for (int i = 0; i < std::ssize(at.node.inputs); ++i) x[i] = input(at, i);
        const int size = graph_.slots[op.slot].columns;
        Vector& state = state_of(at, op.slot);
        Vector y(at.node.width);
        for (int i = 0; i < at.node.width; ++i) {
            const int head = i / size * size;
            double* row = &state[static_cast<size_t>(i) * size];
            const double before = dot(row, &x[op::Recur::Query][head], size);
            const double found = dot(row, &x[op::Recur::Probe][head], size);
            for (int j = 0; j < size; ++j)
                row[j] = row[j] * x[op::Recur::Decay][head + j] + found * x[op::Recur::Erase][head + j] +
                         x[op::Recur::Value][i] * x[op::Recur::Key][head + j];
            y[i] = op.read == op::Recur::Read::BeforeUpdate ? before : dot(row, &x[op::Recur::Query][head], size);
        }
        return y;
    }

    Vector compute(const op::Route& op, const Place& at) const {
        const Vector logits = input(at, 0);
        const bool is_softmax = op.gating == op::Route::Gating::Softmax;
        Vector gates = logits;
        for (double& gate : gates) gate = applied(is_softmax ? Function::Exp : Function::Sigmoid, gate, 0);
        const double divisor = is_softmax ? std::accumulate(gates.begin(), gates.end(), 0.0) : 1;
        for (double& gate : gates) gate /= divisor;

        Vector scores = op.follows_logits() ? logits : gates;
        for (size_t i = 0; op.bias && i < scores.size(); ++i) scores[i] += (*op.bias)[i];
        Vector y(logits.size());
        for (const int expert : best_of(within_best_groups(scores, op.groups), op.chosen)) y[expert] = gates[expert];
        const double total = op.renormalises ? std::accumulate(y.begin(), y.end(), 0.0) : 1;
        for (size_t i = 0; i < y.size(); ++i) y[i] = y[i] / total * (op.scales ? (*op.scales)[i] : 1);
        return y;
    }

    static Vector updated(const op::Experts::Product& product, const Vector& x, const Place& at) {
        Vector y = projected({product.weight, product.bias}, x);
        for (const auto& [strength, rank, down, up] : product.updates) {
            for (int r = 0; r < rank; ++r) {
                double narrow = 0;
                for (size_t i = 0; i < x.size(); ++i) narrow += x[i] * (*down)[i * rank + r];
                for (size_t i = 0; i < y.size(); ++i)
                    y[i] += at.batch.strength(strength, at.row) * narrow * (*up)[r * y.size() + i];
            }
        }
        return y;
    }

    Vector compute(const op::Experts& op, const Place& at) const {
        const Vector x = input(at, 0);
        const Vector weights = input(at, 1);
        Vector y(at.node.width);
        for (size_t e = 0; e < weights.size(); ++e) {
            if (weights[e] == 0) continue;
            const op::Experts::Expert& expert = op.experts[e];
            const Vector gate = chained(op.gate_steps, at, updated(expert.gate, x, at));
            Vector hidden = chained(op.up_steps, at, updated(expert.up, x, at));
            for (size_t i = 0; i < hidden.size(); ++i) hidden[i] *= gate[i];
            const Vector result = updated(expert.down, hidden, at);
            for (size_t i = 0; i < y.size(); ++i) y[i] += weights[e] * result[i];
        }
        return y;
    }

    Vector compute(const op::Slice& op, const Place& at) const {
        const Vector x = input(at, 0);
        return {x.begin() + op.offset, x.begin() + op.offset + at.node.width};
    }

    Vector compute(const op::Pick& op, const Place& at) const {
        const Vector x = input(at, 0);
        Vector y;
        for (const float start : *op.starts) {
            for (int i = 0; i < op.size; ++i) y.push_back(x[static_cast<int>(start) + (op.repeats ? 0 : i)]);
        }
        return y;
    }

    Vector compute(const op::Join& op, const Place& at) const {
        const int turns = op.size > 0 ? graph_.nodes[at.node.inputs[0]].width / op.size : 1;
        Vector y;
        for (int turn = 0; turn < turns; ++turn) {
            for (int i = 0; i < std::ssize(at.node.inputs); ++i) {
                const Vector x = input(at, i);
                const auto size = std::ssize(x) / turns;
                y.insert(y.end(), x.begin() + turn * size, x.begin() + (turn + 1) * size);
            }
        }
        return y;
    }

    Vector compute(const op::KeepWanted& /*op*/, const Place& at) const { return input(at, 0); }
    Vector compute(const op::KeepSighted& /*op*/, const Place& at) const { return input(at, 0); }
    Vector compute(const op::MergeSighted& /*op*/, const Place& at) const {
        return input(at, input(at, 1).empty() ? 0 : 1);
    }

    // It runs only whole graphs.
    static Vector compute(const op::Send& /*op*/, const Place& /*at*/) { fail("a split graph has no reference"); }
    static Vector compute(const op::Receive& /*op*/, const Place& at) { return compute(op::Send{}, at); }

    Graph graph_;
    ReferenceCaches caches_;
    std::map<std::pair<int, PageId>, Vector> slots_;  // by slot and page
    std::vector<std::vector<Vector>> results_;        // by node
    std::vector<float> output_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(Graph graph, const Capacity& capacity) {
    return std::make_unique<ReferenceBackend>(std::move(graph), capacity);
}

}  // namespace quern
