// DeepSeek V3's multi-token prediction, which GLM-4.5 and Qwen3.5 share: one more block after the stack, as a
// predictor.
#pragma once

#include "layers/embedding.h"
#include "models/stack.h"

namespace quern::models {

/// Becomes the graph's predictor, if the checkpoint has such a layer. Any further ones are passed over.
void trace_next_token_layer(Graph& graph, const Config& config, const Weights& root, const Vocabulary& vocabulary,
                            const TraceBlock& trace_block, const StackOptions& options);

}  // namespace quern::models
