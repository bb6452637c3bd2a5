// Llama 1 to 3; Mistral, which adds a sliding window; and Mixtral, which has mixtures of experts besides.
#include "models/llama.h"

#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/next_token_layer.h"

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

/// GGUF counts the others among its layers, and a folder does not.
int main_layers(const Config& config) {
    return config.layers() - config.count(kPredictionLayers, 0, config.layers() - 1);
}

Value rms_norm(const Config& config, const Weights& weights, Value x, Norm::Gain gain) {
    return Norm::rms(weights, x.width(), read_rms_epsilon(config), gain)(x);
}

Value attention_input(const Config& config, const Weights& block, Value x) {
    return rms_norm(config, block.at(kAttentionNorm), x);
}

Value feed_forward_branch(const Config& config, const Weights& block, Value x) {
    return dense_feed_forward(config, block, rms_norm(config, block.at(kFeedForwardNorm), x));
}

Value dense_feed_forward(const Config& config, const Weights& block, Value x) {
    return GatedFeedForward(block, x.width(), config.size(keys::kHidden), read_hidden_activation(config),
                            bias_if(config.get({"", "mlp_bias"}, false)))(x);
}

Value llama_block(const Config& config, const Weights& block, const LlamaVariant& variant, int layer, const Rope& rope,
                  Value x) {
    const SelfAttention attention(*x.graph, block, variant.shape, variant.windows[layer], variant.attention);
    x = x + attention(attention_input(config, block, x), variant.layers_without_rope.contains(layer) ? nullptr : &rope);
    const Value input = rms_norm(config, block.at(variant.feed_forward_norm), x);
    return x + (variant.feed_forward ? variant.feed_forward(block, layer, input)
                                     : dense_feed_forward(config, block, input));
}

Value llama_stack(Graph& graph, const Config& config, const Weights& root, const TraceBlock& trace_block,
                  const StackOptions& options) {
    const Weights model = root.at(kTextModel);
    const Weights blocks = model.at({"blk", "layers"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}),
                                root.at({"output", "lm_head|language_model.lm_head"}), config.size(keys::kWidth),
                                options.extra_inputs);
    const int layers = main_layers(config);
    const int more_in_folder = config.count({"", "num_nextn_predict_layers"}, 0, config.layers());
    for (int layer = layers; layer < config.layers() + more_in_folder; ++layer) blocks.at(layer).ignore_all();

    Value x = vocabulary.embed(graph, options.embedding_scale);
    for (int layer = 0; layer < layers; ++layer) x = end_layer(trace_block(blocks.at(layer), layer, x));
    const Value logits = vocabulary.logits(rms_norm(config, model.at(kFinalNorm), x, options.gain));
    if (options.predictor != PredictorPlace::None)
        trace_next_token_layer(graph, config, root, vocabulary, trace_block, options);
    return logits;
}

Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant) {
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);
    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        return llama_block(config, block, variant, layer, rope, x);
    };
    return llama_stack(graph, config, root, trace_block, {.predictor = variant.predictor});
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
