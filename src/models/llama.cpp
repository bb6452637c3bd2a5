// Llama 1 to 3: an RMS norm before each branch, grouped-query attention with rotary positions, and SwiGLU. Mistral adds
// a sliding window, and Mixtral puts a mixture of experts in the place of each feed-forward layer.
#include "models/llama.h"

#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"

namespace quern::models {

namespace {

Value with_experts(Graph& graph, const Config& config, const Weights& root, LlamaVariant variant) {
    const Mixture::Shape shape = Mixture::Shape::read(config);
    variant.feed_forward = [&](const Weights& block, int /*layer*/, Value x) {
        return Mixture(block, kMixtralExperts, shape, read_hidden_activation(config))(x);
    };
    return llama_decoder(graph, config, root, variant);
}

}  // namespace

LlamaVariant read_llama(const Config& config, int window) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = variant.attention.output_bias = read_attention_bias(config);
    variant.attention.is_paired_in_gguf = true;
    variant.rope.pairing = config.by_format(RopePairing::Adjacent, RopePairing::Halves);
    variant.windows = read_layer_windows(config, window, [](int /*layer*/) { return true; });
    return variant;
}

Value llama_attention(const Config& config, const Weights& block, const LlamaVariant& variant, int layer,
                      const Rope& rope, Value x) {
    const int window = variant.windows.empty() ? 0 : variant.windows[layer];
    const SelfAttention attention(*x.graph, block, variant.shape, window, variant.attention);
    return attention(attention_input(config, block, x), variant.layers_without_rope.contains(layer) ? nullptr : &rope);
}

Value llama_block(const Config& config, const Weights& block, const LlamaVariant& variant, int layer, const Rope& rope,
                  Value x) {
    x = x + llama_attention(config, block, variant, layer, rope, x);
    const Value input = rms_norm(config, block.at(variant.feed_forward_norm), x);
    return x + (variant.feed_forward ? variant.feed_forward(block, layer, input)
                                     : dense_feed_forward(config, block, input));
}

Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant) {
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);
    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        return llama_block(config, block, variant, layer, rope, x);
    };
    return decoder_stack(graph, config, root, trace_block, {.predictor = variant.predictor});
}

Value llama(Graph& graph, const Config& config, const Weights& root) {
    // GGUF files all three under llama.
    constexpr Name kWindow{keys::kWindow.gguf, ""};
    const LlamaVariant variant = read_llama(config, config.get(kWindow, 0) != 0 ? config.size(kWindow) : 0);
    return config.get({"expert_count", ""}, 0) > 0 ? with_experts(graph, config, root, variant)
                                                   : llama_decoder(graph, config, root, variant);
}

Value mistral(Graph& graph, const Config& config, const Weights& root) {
    const int window = config.is_null(keys::kWindow) ? 0 : config.size(keys::kWindow, 4096);
    return llama_decoder(graph, config, root, read_llama(config, window));
}

Value mixtral(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant = read_llama(config, config.has(keys::kWindow) ? config.size(keys::kWindow) : 0);
    variant.rope.default_base = 1e6;
    return with_experts(graph, config, root, variant);
}

}  // namespace quern::models
