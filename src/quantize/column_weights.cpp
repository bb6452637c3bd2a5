#include "quantize/column_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "checkpoint/weights.h"
#include "quantize/column_kurtosis.h"

namespace quern {

namespace {

// Each floor is added to weights that average 1.

/// Other text may drive a column that seemed idle.
constexpr double kMeasuredFloor = 0.1;
/// A norm's gains say much less than a measurement, since training shrinks those of its largest inputs.
constexpr double kNormFloor = 1;
/// Keeps the product of all the signs within what `encode` takes.
constexpr double kFloor = 0.02;

/// The mean squares of a norm's outputs, if all its inputs were alike.
std::vector<float> mean_squares(const op::Norm& norm, int width) {
    std::vector<float> squares(width);
    for (int i = 0; i < width; ++i) {
        const float gain = norm.gain ? (*norm.gain)[i % norm.size] : 1;
        const float bias = norm.bias ? (*norm.bias)[i % norm.size] : 0;
        squares[i] = gain * gain + bias * bias;
    }
    return squares;
}

std::map<std::string, std::vector<float>> find_norm_outputs(const Graph& graph) {
    std::map<std::string, std::vector<float>> outputs;
    for (const Node& node : graph.nodes) {
        for (const Matrix& matrix : multiplied_matrices(node.op)) outputs.try_emplace(name_for_inputs(matrix->name));
        const auto* norm = node.inputs.empty() ? nullptr : std::get_if<op::Norm>(&graph.nodes[node.inputs[0]].op);
        if (norm == nullptr) continue;
        const auto feed = [&](const Matrix& matrix) {
            outputs[name_for_inputs(matrix->name)] = mean_squares(*norm, columns_of(matrix));
        };
        if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
            feed(linear->parts.front().weight);
        } else if (const auto* mixture = std::get_if<op::Experts>(&node.op)) {
            feed(mixture->experts.front().gate.weight);
            feed(mixture->experts.front().up.weight);
        }
    }
    return outputs;
}

/// Scales sizes to an average of 1, and adds `floor`. Empty, which weighs all alike, if they have no such average.
std::vector<float> as_weights(std::vector<float> sizes, double floor) {
    const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
    if (!std::isfinite(total) || total <= 0) return {};
    for (float& size : sizes) size = static_cast<float>(size / total * static_cast<double>(sizes.size()) + floor);
    return sizes;
}

/// Multiplies by `factors`, unless there are none.
void scale(std::vector<float>& sizes, const std::vector<float>& factors) {
    if (factors.size() == sizes.size()) std::ranges::transform(sizes, factors, sizes.begin(), std::multiplies());
}

/// Either list may be empty.
ColumnWeights::Source source_for(Tensor matrix, const std::vector<float>& norm_outputs, std::vector<float> measured) {
    return [kurtosis = std::make_shared<ColumnKurtosis>(std::move(matrix)),
            by_norm = as_weights(norm_outputs, kNormFloor), by_text = as_weights(std::move(measured), kMeasuredFloor)] {
        std::vector<float> sizes = kurtosis->values();
        scale(sizes, by_norm);
        if (!by_text.empty()) {
            // The signs still count for something: an input that is huge on a few tokens does more than its mean says.
            for (float& size : sizes) size = std::sqrt(size);
            scale(sizes, by_text);
        }
        return as_weights(std::move(sizes), kFloor);
    };
}

int64_t matrices_in(const Tensor& tensor) {
    return tensor.shape.size() < 3 || tensor.rows() == 0 ? 1 : tensor.rows() / tensor.shape.end()[-2];
}

}  // namespace

ColumnWeights::ColumnWeights(const Checkpoint& gguf, const Graph& graph, const Importance* measured)
    : measured_(measured), norm_outputs_(find_norm_outputs(graph)) {
    if (measured == nullptr) return;
    for (const auto& [name, entry] : measured->entries) {
        const auto found = gguf.tensors.find(name);
        if (found == gguf.tensors.end())
            fail("the importance matrix has an entry for {}, which this model lacks; make one for this model",
                 quote(name));
        measured->column_weights(name, found->second.columns(), 0, matrices_in(found->second));  // checks its size
    }
}

std::vector<ColumnWeights::Source> ColumnWeights::of(const Tensor& tensor) const {
    const auto norm_outputs = norm_outputs_.find(tensor.name);
    if (norm_outputs == norm_outputs_.end()) return {};
    std::vector<Source> sources;
    const int64_t count = matrices_in(tensor);
    const int64_t rows = tensor.rows() / count;
    for (int64_t i = 0; i < count; ++i) {
        std::vector<float> measured;
        if (measured_ != nullptr) measured = measured_->column_weights(tensor.name, tensor.columns(), i, count);
        sources.push_back(source_for(some_rows(tensor, i * rows, rows), norm_outputs->second, std::move(measured)));
    }
    return sources;
}

}  // namespace quern
