// The parts that Gemma's generations share.
#pragma once

#include <map>

#include "layers/attention.h"
#include "models/stack.h"

namespace quern::models {

constexpr Name kFinalCap = "final_logit_softcapping";
constexpr Name kSharedLayers{"attention.shared_kv_layers", "num_kv_shared_layers"};
constexpr Name kInputWidth{"embedding_length_per_layer_input", "hidden_size_per_layer_input"};

// A norm stands before each branch, and another after it.
constexpr Name kAfterAttention{"post_attention_norm", "post_attention_layernorm"};
constexpr Name kBeforeFeedForward{"ffn_norm", "pre_feedforward_layernorm"};
constexpr Name kAfterFeedForward{"post_ffw_norm", "post_feedforward_layernorm"};

Function read_gemma_activation(const Config& config);
/// 0 for none.
double read_cap(const Config& config, Name name, double fallback);
/// Bends large values towards `cap`.
Value capped(Value x, double cap);
/// Gemma 4 ends each block with a learned factor.
Value with_layer_scale(const Config& config, const Weights& block, Value x);

/// From Gemma 3n on, each head of Q, K and V is normalised, and the scores are not scaled.
SelfAttention::Options read_normed_attention(const Config& config);

/// From Gemma 3n on, GGUF lists which layers slide. Otherwise every `default_period`-th is global.
std::vector<int> read_listed_windows(const Config& config, int default_period);

/// Every layer's own input, side by side: from the embedding, and from a table that is far too large to keep resident.
Value layer_inputs(const Config& config, const Weights& model, Value embedded, int input_width, int vocabulary);

/// From `first_shared` on, a layer attends over the cache of the last earlier one that has its window.
class SharedCaches {
public:
    SharedCaches(const Config& config, int first_shared) : config_(config), first_shared_(first_shared) {}

    SelfAttention attention(Graph& graph, const Weights& block, int layer, const AttentionShape& shape, int window,
                            SelfAttention::Options options);

private:
    const Config& config_;
    int first_shared_;
    std::map<int, Cache> latest_;  // by window
};

}  // namespace quern::models
