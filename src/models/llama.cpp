// Llama 1 to 3, and Mistral, which adds a sliding window.
#include "models/llama.h"

#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

LlamaVariant read_llama(const Config& config, int window) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = variant.attention.output_bias = bias_if(config.get({"", "attention_bias"}, false));
    variant.attention.is_paired_in_gguf = true;
    variant.rope.pairing = config.by_format(RopePairing::Adjacent, RopePairing::Halves);
    variant.windows = read_layer_windows(config, window, [](int /*layer*/) { return true; });
    return variant;
}

float read_rms_epsilon(const Config& config) {
    return static_cast<float>(config.positive(keys::kRmsEpsilon, config.by_format<std::optional<double>>({}, 1e-6)));
}

Value attention_input(const Config& config, const Weights& block, Value x) {
    return Norm::rms(block.at({"attn_norm", "input_layernorm"}), x.width(), read_rms_epsilon(config))(x);
}

Value feed_forward_branch(const Config& config, const Weights& block, Value x, Name norm) {
    const GatedFeedForward feed_forward(block, x.width(), config.size(keys::kHidden),
                                        read_activation(config, {"", "hidden_act"}, Function::Silu),
                                        bias_if(config.get({"", "mlp_bias"}, false)));
    return feed_forward(Norm::rms(block.at(norm), x.width(), read_rms_epsilon(config))(x));
}

Value llama_block(const Config& config, const Weights& block, const LlamaVariant& variant, int layer, const Rope& rope,
                  Value x) {
    const SelfAttention attention(*x.graph, block, variant.shape, variant.windows[layer], variant.attention);
    x = x + attention(attention_input(config, block, x), variant.layers_without_rope.contains(layer) ? nullptr : &rope);
    return x + feed_forward_branch(config, block, x, variant.feed_forward_norm);
}

Value llama_stack(Graph& graph, const Config& config, const Weights& root, const TraceBlock& trace_block,
                  int extra_inputs) {
    const Weights model = root.at({"", "model|"});
    const int width = config.size(keys::kWidth);
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}), root.at({"output", "lm_head"}), width,
                                extra_inputs);
    const Norm output_norm = Norm::rms(model.at({"output_norm", "norm"}), width, read_rms_epsilon(config));

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer)
        x = end_layer(trace_block(model.at({"blk", "layers"}).at(layer), layer, x));
    return vocabulary.logits(output_norm(x));
}

Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant) {
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);
    return llama_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        return llama_block(config, block, variant, layer, rope, x);
    });
}

Value llama(Graph& graph, const Config& config, const Weights& root) {
    constexpr Name kExperts{"expert_count", ""};
    if (config.get(kExperts, 0) > 0)
        config.refuse(kExperts, "marks a Mixtral model, which is not supported; use a dense model");
    // GGUF files Mistral under llama too.
    constexpr Name kWindow{keys::kWindow.gguf, ""};
    return llama_decoder(graph, config, root,
                         read_llama(config, config.get(kWindow, 0) != 0 ? config.size(kWindow) : 0));
}

Value mistral(Graph& graph, const Config& config, const Weights& root) {
    const int window = config.is_null(keys::kWindow) ? 0 : config.size(keys::kWindow, 4096);
    return llama_decoder(graph, config, root, read_llama(config, window));
}

}  // namespace quern::models
