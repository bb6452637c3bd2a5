#include "backend/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <tuple>

#include "base/half.h"

namespace quern {

namespace {

using Row = std::vector<double>;

Row weight_row(const Matrix& matrix, int index) {
    std::vector<float> values(columns_of(matrix));
    matrix->decode_row(index, values);
    return {values.begin(), values.end()};
}

double dot(const double* a, const double* b, size_t size) { return std::inner_product(a, a + size, b, 0.0); }

Row projected(const op::Projection& projection, const Row& x) {
    Row y(rows_of(projection.weight));
    for (int i = 0; i < std::ssize(y); ++i) {
        y[i] = dot(weight_row(projection.weight, i).data(), x.data(), x.size()) +
               (projection.bias ? (*projection.bias)[i] : 0);
    }
    return y;
}

Row normalized(const op::Norm& norm, Row row) {
    const size_t size = norm.gain->size();
    for (double* x = row.data(); x != row.data() + row.size(); x += size) {
        const double mean = norm.kind == op::Norm::Kind::Layer ? std::accumulate(x, x + size, 0.0) / size : 0;
        for (size_t i = 0; i < size; ++i) x[i] -= mean;
        const double deviation = std::sqrt(dot(x, x, size) / size + norm.epsilon);
        for (size_t i = 0; i < size; ++i) x[i] = x[i] / deviation * (*norm.gain)[i] + (norm.bias ? (*norm.bias)[i] : 0);
    }
    return row;
}

double applied(Function function, double x, double operand) {
    switch (function) {
        case Function::Add: return x + operand;
        case Function::Multiply: return x * operand;
        case Function::Relu: return std::max(x, 0.0);
        case Function::Silu: return x / (1 + std::exp(-x));
        case Function::GeluTanh:
            return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
        case Function::GeluErf: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    }
    return x;
}

class ReferenceBackend : public Backend {
public:
    ReferenceBackend(Graph graph, TensorType kv_type) : graph_(std::move(graph)), kv_type_(kv_type) {}

    ConstView run(const Batch& batch) override {
        results_.assign(graph_.size(), {});
        for (NodeId id = 0; id < graph_.size(); ++id) {
            const Node& node = graph_.nodes[id];
            for (int row = 0; row < batch.rows(node.rows).size(); ++row) {
                results_[id].push_back(std::visit(
                    [&](const auto& op) {
                        return compute(op, {batch, node, row});
                    },
                    node.op));
            }
        }
        // A graph that was not pruned has every row.
        const Node& output = graph_.nodes[graph_.output];
        output_.clear();
        for (int i = 0; i < batch.wanted.size(); ++i) {
            const Row& row = results_[graph_.output][output.rows == Rows::All ? batch.wanted_rows[i] : i];
            output_.insert(output_.end(), row.begin(), row.end());
        }
        return {output_.data(), static_cast<size_t>(output.width)};
    }

private:
    /// One row of one node.
    struct Place {
        const Batch& batch;
        const Node& node;
        int row;

        int position() const { return batch.rows(node.rows).positions[row]; }
    };
    struct Cached {
        Row key;
        Row value;
    };

    const Row& input(const Place& at, int index) const { return results_[at.node.inputs[index]][at.row]; }

    Cached& cached(const Place& at, int cache, int position) {
        const std::span<const PageId> pages = at.batch.page_tables[at.batch.rows(at.node.rows).sequences[at.row]];
        return state_[{cache, pages[position / kPagePositions], position % kPagePositions}];
    }

    Row chained(const std::vector<Step>& steps, const Place& at, Row y, const Row& partner = {}) const {
        for (const Step& step : steps) {
            const Row& operand = step.operand == Step::kPartner ? partner : input(at, step.operand);
            for (size_t i = 0; i < y.size(); ++i)
                y[i] = applied(step.function, y[i], takes_operand(step.function) ? operand[i] : 0);
        }
        return y;
    }

    static Row compute(const op::Lookup& op, const Place& at) {
        return weight_row(
            op.table, op.by == op::Lookup::By::TokenId ? at.batch.rows(at.node.rows).tokens[at.row] : at.position());
    }

    Row compute(const op::Norm& op, const Place& at) const { return normalized(op, input(at, 0)); }

    Row compute(const op::Linear& op, const Place& at) const {
        const Row x = op.norm ? normalized(*op.norm, input(at, 0)) : input(at, 0);
        Row y;
        for (const op::Projection& part : op.parts) std::ranges::copy(projected(part, x), std::back_inserter(y));
        return chained(op.steps, at, y, op.partner ? projected(*op.partner, x) : Row());
    }

    Row compute(const op::Elementwise& op, const Place& at) const { return chained(op.steps, at, input(at, 0)); }

    static Row compute(const op::Angles& op, const Place& at) {
        const size_t pairs = op.frequencies->size();
        Row y(2 * pairs);
        for (size_t pair = 0; pair < pairs; ++pair) {
            const double angle = static_cast<float>(at.position()) * (*op.frequencies)[pair];  // an F32 product
            y[pair] = op.magnitude * std::cos(angle);
            y[pairs + pair] = op.magnitude * std::sin(angle);
        }
        return y;
    }

    Row compute(const op::Rotate& op, const Place& at) const {
        const Row& x = input(at, 0);
        const Row& angles = input(at, 1);
        Row y = x;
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

    Row compute(const op::Store& op, const Place& at) {
        const auto rounded = [this](Row row) {
            if (kv_type_ != TensorType::F16) return row;
            for (double& x : row) x = half_to_float(float_to_half(std::clamp<float>(x, -kLargestHalf, kLargestHalf)));
            return row;
        };
        cached(at, op.cache, at.position()) = {rounded(input(at, 0)), rounded(input(at, 1))};
        return {};
    }

    Row compute(const op::Attend& op, const Place& at) {
        const CacheSpec spec = graph_.caches[op.cache];
        const int heads = at.node.width / spec.head_size;
        const int first = spec.first_visible(at.position());
        Row y(at.node.width);
        for (int head = 0; head < heads; ++head) {
            const int own = head * spec.head_size;
            const int shared = head / (heads / spec.heads) * spec.head_size;
            Row weights;
            for (int position = first; position <= at.position(); ++position) {
                weights.push_back(op.scale *
                                  dot(&input(at, 0)[own], &cached(at, op.cache, position).key[shared], spec.head_size));
            }
            const double largest = std::ranges::max(weights);
            for (double& weight : weights) weight = std::exp(weight - largest);
            const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
            for (int position = first; position <= at.position(); ++position) {
                const Row& value = cached(at, op.cache, position).value;
                for (int i = 0; i < spec.head_size; ++i)
                    y[own + i] += weights[position - first] / total * value[shared + i];
            }
        }
        return y;
    }

    Row compute(const op::Slice& op, const Place& at) const {
        const auto start = input(at, 0).begin() + op.offset;
        return {start, start + at.node.width};
    }

    Row compute(const op::KeepWanted& /*op*/, const Place& at) const {
        return results_[at.node.inputs[0]][at.batch.wanted_rows[at.row]];
    }

    Graph graph_;
    TensorType kv_type_;
    std::map<std::tuple<int, PageId, int>, Cached> state_;  // by cache, page and slot
    std::vector<std::vector<Row>> results_;                 // by node
    std::vector<float> output_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(Graph graph, TensorType kv_type) {
    return std::make_unique<ReferenceBackend>(std::move(graph), kv_type);
}

}  // namespace quern
