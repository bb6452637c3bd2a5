// Qwen2 is Llama with biases on Q, K and V. Qwen3 drops them, and normalises each head of Q and K instead. Their MoE
// models have mixtures of experts in place of the feed-forward layers.
#include "models/qwen.h"

#include <algorithm>

#include "layers/keys.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

/// Published configs give a window but switch it off.
int read_window(const Config& config) {
    const bool slides = config.get({"", "use_sliding_window"}, false) && !config.is_null(keys::kWindow);
    return slides ? config.size(keys::kWindow, 4096) : 0;
}

/// In the dense models, the window covers the upper layers.
std::vector<int> read_upper_windows(const Config& config) {
    const int first_sliding = config.get({"", "max_window_layers"}, 28);
    return read_layer_windows(config, read_window(config), [=](int layer) { return layer >= first_sliding; });
}

LlamaVariant read_qwen2(const Config& config, std::vector<int> windows) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = Linear::Bias::Required;
    variant.windows = std::move(windows);
    return variant;
}

LlamaVariant read_qwen3(const Config& config, std::optional<int> default_head_size, std::vector<int> windows) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, default_head_size);
    variant.attention.qkv_bias = variant.attention.output_bias = read_attention_bias(config);
    variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    variant.windows = std::move(windows);
    return variant;
}

bool is_dense(const Config& config, int layer) {
    const auto listed = config.get({"", "mlp_only_layers"}, std::vector<int64_t>());
    return std::ranges::count(listed, layer) > 0 || (layer + 1) % config.size({"", "decoder_sparse_step"}, 1) != 0;
}

Value with_mixtures(Graph& graph, const Config& config, const Weights& root, LlamaVariant variant,
                    const Mixture::Shape& shape) {
    variant.feed_forward = [&](const Weights& block, int layer, Value x) {
        return qwen_feed_forward(config, shape, block, layer, x);
    };
    return llama_decoder(graph, config, root, variant);
}

}  // namespace

Mixture::Shape read_qwen_mixture(const Config& config, Renormalises usually) {
    // Old GGUF files leave an expert's width to be worked out.
    const int share_of_dense = config.get(keys::kHidden, 0) / config.size({"expert_used_count", "num_experts_per_tok"});
    Mixture::Shape shape = Mixture::Shape::read(config, config.by_format<std::optional<int>>(share_of_dense, {}));
    shape.routing.renormalises = config.folder_switch("norm_topk_prob", usually.in_gguf, usually.in_folder);
    return shape;
}

Mixture::Shape with_shared_expert(const Config& config, Mixture::Shape shape) {
    shape.shared_hidden = config.size({"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
                                      config.get(keys::kHidden, 0));
    return shape;
}

Value qwen_feed_forward(const Config& config, const Mixture::Shape& shape, const Weights& block, int layer, Value x) {
    if (is_dense(config, layer)) return dense_feed_forward(config, block, x);
    const Mixture mixture(block, kUsualExperts, shape, read_hidden_activation(config));
    if (!mixture.shared) return mixture(x);
    const Linear gate(block.at({"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}), shape.width, 1);
    const Value routed = mixture.routed(x, mixture.choose(x));
    const Value share = spread(sigmoid(gate(x)), shape.width);
    const Value shared = (*mixture.shared)(x);
    return routed + shared * share;
}

Value qwen2(Graph& graph, const Config& config, const Weights& root) {
    return llama_decoder(graph, config, root, read_qwen2(config, read_upper_windows(config)));
}

Value qwen2_moe(Graph& graph, const Config& config, const Weights& root) {
    const int sliding_below = config.get({"", "max_window_layers"}, 28);
    const auto slides = [=](int layer) { return layer % 2 == 0 && layer < sliding_below; };
    LlamaVariant variant = read_qwen2(config, read_layer_windows(config, read_window(config), slides));
    variant.attention.qkv_bias = bias_if(config.get({"", "qkv_bias"}, config.is_folder()));
    return with_mixtures(graph, config, root, variant,
                         with_shared_expert(config, read_qwen_mixture(config, {.in_gguf = false, .in_folder = false})));
}

Value qwen3(Graph& graph, const Config& config, const Weights& root) {
    const auto default_head_size = config.by_format<std::optional<int>>({}, 128);
    return llama_decoder(graph, config, root, read_qwen3(config, default_head_size, read_upper_windows(config)));
}

Value qwen3_moe(Graph& graph, const Config& config, const Weights& root) {
    const LlamaVariant variant = read_qwen3(config, {}, std::vector(config.layers(), read_window(config)));
    return with_mixtures(graph, config, root, variant,
                         read_qwen_mixture(config, {.in_gguf = true, .in_folder = false}));
}

}  // namespace quern::models
