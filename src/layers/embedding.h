#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/linear.h"

namespace quern {

/// The two ends of a language model: token ids to vectors, and vectors to logits.
class Vocabulary {
public:
    /// Without a `head` tensor the two ends share the `embedding` matrix, unless the settings deny it.
    /// A model that states a pooling has no head, and its features stand in for the logits.
    /// The embedding has `extra_inputs` more rows, for tokens that are read but never predicted.
    Vocabulary(const Config& config, const Weights& embedding, const Weights& head, int width, int extra_inputs = 0,
               Linear::Bias head_bias = Linear::Bias::IfImplied);

    /// An embedding that the caller supplies is taken as already scaled.
    Value embed(Graph& graph, double scale = 1) const;
    const Matrix& table() const { return table_; }
    int inputs() const { return rows_of(table_); }
    Value logits(Value x) const { return head_ ? (*head_)(end_stack(x)) : end_stack(x); }
    const std::optional<Linear>& head() const { return head_; }

private:
    Matrix table_;
    std::optional<Linear> head_;
};

/// A learned vector for each position.
class PositionEmbedding {
public:
    PositionEmbedding(const Weights& weights, int positions, int width)
        : table_(make_matrix(weights.matrix("weight", positions, width))) {}

    Value embed(Graph& graph) const { return lookup(graph, {table_, op::Lookup::By::Position}); }

private:
    Matrix table_;
};

}  // namespace quern
