// Qwen2 is Llama with biases on Q, K and V. Qwen3 drops them, and normalises each head of Q and K instead. Qwen3 MoE
// has mixtures of experts in place of its feed-forward layers.
#include <algorithm>

#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

/// Published folders have a tensor for each expert. transformers 5 holds stacks, and can save those too.
constexpr Mixture::Names kExpertNames{
    .router = {"ffn_gate_inp.weight", "mlp.gate.weight"},
    .gate = {"ffn_gate_exps.weight", "mlp.experts.#.gate_proj.weight"},
    .up = {"ffn_up_exps.weight", "mlp.experts.#.up_proj.weight"},
    .down = {"ffn_down_exps.weight", "mlp.experts.#.down_proj.weight|mlp.experts.down_proj"},
    .joined_gate_up = "mlp.experts.gate_up_proj",
};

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

LlamaVariant read_qwen3(const Config& config, std::optional<int> default_head_size, std::vector<int> windows) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, default_head_size);
    variant.attention.qkv_bias = variant.attention.output_bias = bias_if(config.get({"", "attention_bias"}, false));
    variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    variant.windows = std::move(windows);
    return variant;
}

Mixture::Shape read_mixture(const Config& config) {
    const int experts = config.size({"expert_count", "num_experts|num_local_experts"}, {}, Mixture::kMostExperts);
    const int chosen = config.size({"expert_used_count", "num_experts_per_tok"}, {}, experts);
    const int share_of_dense = config.size(keys::kHidden) / chosen;
    const int hidden = config.size({"expert_feed_forward_length", "moe_intermediate_size"},
                                   config.by_format<std::optional<int>>(share_of_dense, {}));
    const bool renormalises = config.folder_switch("norm_topk_prob", true, false);
    const op::Route routing{.chosen = chosen, .among = renormalises ? op::Route::Among::Chosen : op::Route::Among::All};
    return {config.size(keys::kWidth), hidden, experts, routing};
}

bool is_dense(const Config& config, int layer) {
    const auto listed = config.get({"", "mlp_only_layers"}, std::vector<int64_t>());
    return std::ranges::count(listed, layer) > 0 || (layer + 1) % config.size({"", "decoder_sparse_step"}, 1) != 0;
}

}  // namespace

Value qwen2(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = Linear::Bias::Required;
    variant.windows = read_upper_windows(config);
    return llama_decoder(graph, config, root, variant);
}

Value qwen3(Graph& graph, const Config& config, const Weights& root) {
    const auto default_head_size = config.by_format<std::optional<int>>({}, 128);
    return llama_decoder(graph, config, root, read_qwen3(config, default_head_size, read_upper_windows(config)));
}

Value qwen3_moe(Graph& graph, const Config& config, const Weights& root) {
    const LlamaVariant variant = read_qwen3(config, {}, std::vector(config.layers(), read_window(config)));
    const Mixture::Shape shape = read_mixture(config);
    const Function activation = read_activation(config, {"", "hidden_act"}, Function::Silu);
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);

    return llama_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        if (is_dense(config, layer)) return llama_block(config, block, variant, layer, rope, x);
        const SelfAttention attention(graph, block, variant.shape, variant.windows[layer], variant.attention);
        const Norm mixture_norm = Norm::rms(block.at(kFeedForwardNorm), shape.width, read_rms_epsilon(config));
        const Mixture mixture(block, kExpertNames, shape, activation);

        x = x + attention(attention_input(config, block, x), &rope);
        const Value input = mixture_norm(x);
        return x + mixture(input, mixture.choose(input));
    });
}

}  // namespace quern::models
