// A weight's error reaches the output multiplied by its column's input, and a few inputs of a trained model are far
// larger than the rest. An importance matrix says which, and two signs give them away: a large gain or bias in
// the norm that feeds a matrix, and outliers in the column itself, which is how a model reads such an input.
#pragma once

#include <functional>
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
    /// Gives one matrix's weights for `encode`, on any thread. The first call may read the whole matrix.
    using Source = std::function<std::vector<float>()>;

    /// `graph` is the model as traced. `measured` may be null, and is refused if it was made for another model.
    ColumnWeights(const Checkpoint& gguf, const Graph& graph, const Importance* measured);

    /// One for each matrix of a stack. None for a table that is only looked up in, whose columns all count alike.
    std::vector<Source> of(const Tensor& tensor) const;

private:
    const Importance* measured_;
    /// For each tensor that is multiplied by, the mean squares that a norm gives its inputs. Empty if none feeds it.
    std::map<std::string, std::vector<float>> norm_outputs_;
};

}  // namespace quern
