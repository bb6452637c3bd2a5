#pragma once

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "quantize/recipe.h"

namespace quern {

/// A GGUF model with its tensors in the recipe's types. No matrix is read yet: a row is encoded whenever it is asked
/// for, always to the same bytes, so the result can be written or run with no second copy of the model.
Checkpoint quantized(const Checkpoint& gguf, const Recipe& recipe);
/// The same, for a caller that has already traced the model and chosen its types.
Checkpoint quantized(const Checkpoint& gguf, const Recipe& recipe, const Graph& graph, const TypeChoices& types);

}  // namespace quern
