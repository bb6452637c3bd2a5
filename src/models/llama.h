#pragma once

#include <vector>

#include "layers/attention.h"

namespace quern::models {

/// Where Llama's near relatives depart from it.
struct LlamaVariant {
    AttentionShape shape;
    SelfAttention::Options attention;
    RopePairing pairing = RopePairing::Halves;
    std::vector<int> windows;  ///< One for each layer; 0 for none.
};

float read_rms_epsilon(const Config& config);

/// Llama's forward pass, to the logits.
Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant);

}  // namespace quern::models
