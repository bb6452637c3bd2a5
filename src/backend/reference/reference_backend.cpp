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
        case Function::Max: return std::max(x, operand);
        case Function::Relu: return std::max(x, 0.0);
        case Function::Silu: return x / (1 + std::exp(-x));
        case Function::GeluTanh:
            return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
        case Function::GeluErf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
        case Function::Sigmoid: return 1 / (1 + std::exp(-x));
        case Function::Tanh: return std::tanh(x);
        case Function::Exp: return std::exp(x);
        case Function::Sqrt: return std::sqrt(x);
        case Function::Square: return x * x;
    }
    return x;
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
        caches_.store(op, at.batch, at.row, input(at, 0), input(at, 1));
        return {};
    }

    Vector compute(const op::Attend& op, const Place& at) const {
        return caches_.attend(op, at.batch, at.row, input(at, 0));
    }

    Vector compute(const op::Previous& op, const Place& at) {
        return std::exchange(state_of(at, op.slot), input(at, 0));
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
        std::vector<int> order(logits.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater(), [&](int expert) { return logits[expert]; });
        if (op.among == op::Route::Among::Chosen) order.resize(op.chosen);
        const Function gate = op.gating == op::Route::Gating::Softmax ? Function::Exp : Function::Sigmoid;
        Vector y(logits.size());
        for (const int expert : order) y[expert] = applied(gate, logits[expert], 0);
        const double total = std::accumulate(y.begin(), y.end(), 0.0);
        for (size_t rank = 0; rank < order.size(); ++rank)
            y[order[rank]] = std::cmp_less(rank, op.chosen) ? y[order[rank]] / total : 0;
        return y;
    }

    static Vector updated(const Matrix& matrix, const std::vector<op::Experts::Update>& updates, const Vector& x,
                          const Place& at) {
        Vector y = projected({matrix, nullptr}, x);
        for (const auto& [strength, rank, down, up] : updates) {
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
            const Vector gate = updated(expert.gate, expert.gate_updates, x, at);
            Vector hidden = updated(expert.up, expert.up_updates, x, at);
            for (size_t i = 0; i < hidden.size(); ++i) hidden[i] *= applied(op.activation, gate[i], 0);
            const Vector result = updated(expert.down, expert.down_updates, hidden, at);
            for (size_t i = 0; i < y.size(); ++i) y[i] += weights[e] * result[i];
        }
        return y;
    }

    Vector compute(const op::Slice& op, const Place& at) const {
        const Vector x = input(at, 0);
        return {x.begin() + op.offset, x.begin() + op.offset + at.node.width};
    }

    Vector compute(const op::Join& op, const Place& at) const {
        Vector y;
        for (int start = 0; std::ssize(y) < at.node.width; start += op.size) {
            for (int i = 0; i < std::ssize(at.node.inputs); ++i) {
                const Vector x = input(at, i);
                y.insert(y.end(), x.begin() + start, op.size > 0 ? x.begin() + start + op.size : x.end());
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
