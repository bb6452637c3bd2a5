#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern::models {

/// The older GGUF layout keeps the tower in a second file, which text does not need.
bool has_mllama_tower(const Config& config, const Weights& root);
/// Lets an adapter that covers the tower serve the text model alone.
void ignore_absent_mllama_tower(const Weights& root);

/// A vector of the text model's width for each real patch.
Value mllama_tower(Graph& graph, const Config& config, const Weights& root, int text_width);

}  // namespace quern::models
