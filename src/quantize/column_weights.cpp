#include "quantize/column_weights.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace quern {

namespace {

/// Added to every weight, as a share of their mean. Other text may drive a column that seemed idle, and a guess is
/// trusted less than a measurement.
constexpr double kMeasuredFloor = 0.02;
constexpr double kGuessedFloor = 1;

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

std::map<std::string, std::vector<float>> guess_from_norms(const Graph& graph) {
    std::map<std::string, std::vector<float>> guesses;
    for (const Node& node : graph.nodes) {
        const auto* norm = node.inputs.empty() ? nullptr : std::get_if<op::Norm>(&graph.nodes[node.inputs[0]].op);
        if (norm == nullptr) continue;
        const auto guess = [&](const Matrix& matrix) {
            if (!guesses.contains(matrix->name)) guesses[matrix->name] = mean_squares(*norm, columns_of(matrix));
        };
        if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
            guess(linear->parts.front().weight);
        } else if (const auto* mixture = std::get_if<op::Experts>(&node.op)) {
            for (const op::Experts::Expert& expert : mixture->experts) {
                guess(expert.gate);
                guess(expert.up);
            }
        }
    }
    return guesses;
}

/// Scales mean squares to an average of 1, and adds `floor`.
std::vector<float> as_weights(std::vector<float> squares, double floor) {
    const double mean = std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(squares.size());
    if (!std::isfinite(mean) || mean <= 0) return {};
    for (float& square : squares) square = static_cast<float>(square / mean + floor);
    return squares;
}

int64_t matrices_in(const Tensor& tensor) {
    return tensor.shape.size() < 3 ? 1 : tensor.rows() / tensor.shape.end()[-2];
}

}  // namespace

ColumnWeights::ColumnWeights(const Checkpoint& gguf, const Graph& graph, const Importance* measured)
    : measured_(measured), guessed_(guess_from_norms(graph)) {
    if (measured == nullptr) return;
    for (const auto& [name, entry] : measured->entries) {
        const auto found = gguf.tensors.find(name);
        if (found == gguf.tensors.end())
            fail("the importance matrix has an entry for {}, which this model lacks; make one for this model",
                 quote(name));
        measured->column_weights(name, found->second.columns(), 0, matrices_in(found->second));  // checks its size
    }
}

std::vector<std::vector<float>> ColumnWeights::of(const Tensor& tensor) const {
    std::vector<std::vector<float>> lists;
    if (measured_ != nullptr && measured_->entries.contains(tensor.name)) {
        const int64_t count = matrices_in(tensor);
        for (int64_t i = 0; i < count; ++i)
            lists.push_back(
                as_weights(measured_->column_weights(tensor.name, tensor.columns(), i, count), kMeasuredFloor));
    } else if (const auto guess = guessed_.find(tensor.name);
               guess != guessed_.end() && std::ssize(guess->second) == tensor.columns()) {
        lists.push_back(as_weights(guess->second, kGuessedFloor));
    } else {
        lists.emplace_back();
    }
    return lists;
}

}  // namespace quern
