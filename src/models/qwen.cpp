// Qwen2 is Llama with biases on Q, K and V. Qwen3 drops them, and normalises each head of Q and K instead.
#include "layers/keys.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

/// Published configs give a window but switch it off. When it is on, it covers the upper layers.
std::vector<int> read_windows(const Config& config) {
    const bool slides = config.get({"", "use_sliding_window"}, false) && !config.is_null(keys::kWindow);
    const int first_sliding = config.get({"", "max_window_layers"}, 28);
    return read_layer_windows(config, slides ? config.size(keys::kWindow, 4096) : 0,
                              [=](int layer) { return layer >= first_sliding; });
}

}  // namespace

Value qwen2(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = Linear::Bias::Required;
    variant.windows = read_windows(config);
    return llama_decoder(graph, config, root, variant);
}

Value qwen3(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, config.by_format<std::optional<int>>({}, 128));
    variant.attention.qkv_bias = variant.attention.output_bias = bias_if(config.get({"", "attention_bias"}, false));
    variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    variant.windows = read_windows(config);
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
