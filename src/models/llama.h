#pragma once

#include <set>
#include <vector>

#include "layers/attention.h"

namespace quern::models {

/// Where Llama's near relatives depart from it.
struct LlamaVariant {
    AttentionShape shape;
    SelfAttention::Options attention;
    Rope::Options rope;
    std::vector<int> windows;  ///< One for each layer; 0 for none.
    std::set<int> layers_without_rope;
    Name feed_forward_norm{"ffn_norm", "post_attention_layernorm"};
};

/// Llama itself, with one window for all layers.
LlamaVariant read_llama(const Config& config, int window = 0);

float read_rms_epsilon(const Config& config);

/// Llama's forward pass, to the logits.
Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant);

}  // namespace quern::models
