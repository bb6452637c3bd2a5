// Llama, for the families that differ from it only in settings or in their feed-forward layer.
#pragma once

#include <set>
#include <vector>

#include "layers/attention.h"
#include "models/stack.h"

namespace quern::models {

/// Where Llama's near relatives depart from it.
struct LlamaVariant {
    AttentionShape shape;
    SelfAttention::Options attention;
    Rope::Options rope;
    std::vector<int> windows;  ///< One for each layer, with 0 for none. Empty if no layer has one.
    std::set<int> layers_without_rope;
    Name feed_forward_norm = kFeedForwardNorm;
    PredictorPlace predictor = PredictorPlace::None;
    /// If set, it takes the place of the dense layer after that norm.
    TraceBlock feed_forward;
};

/// Llama itself, with one window for all layers.
LlamaVariant read_llama(const Config& config, int window = 0);

/// What the first half of a block adds to `x`.
Value llama_attention(const Config& config, const Weights& block, const LlamaVariant& variant, int layer,
                      const Rope& rope, Value x);
Value llama_block(const Config& config, const Weights& block, const LlamaVariant& variant, int layer, const Rope& rope,
                  Value x);
/// The whole forward pass.
Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant);

}  // namespace quern::models
