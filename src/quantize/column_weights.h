// A weight's error reaches the output multiplied by its column's input, so some columns matter far more than others.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/importance.h"
#include "graph/graph.h"

namespace quern {

/// How much the squared error of each column of a model's matrices counts.
class ColumnWeights {
public:
    /// `graph` is the model as traced. `measured` may be null, and is refused if it was made for another model.
    ColumnWeights(const Checkpoint& gguf, const Graph& graph, const Importance* measured);

    /// For `encode`: a list for each matrix of a stack, or one for them all. An empty list weighs all columns alike.
    std::vector<std::vector<float>> of(const Tensor& tensor) const;

private:
    const Importance* measured_;
    std::map<std::string, std::vector<float>> guessed_;  // mean squared inputs, by tensor
};

}  // namespace quern
