// Llama 1 to 3, and Mistral, which adds a sliding window.
#include "models/llama.h"

#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

struct Block {
    Block(Graph& graph, const Config& config, const Weights& block, const LlamaVariant& variant, int window)
        : attention_norm(
              Norm::rms(block.at({"attn_norm", "input_layernorm"}), variant.shape.width, read_rms_epsilon(config))),
          attention(graph, block, variant.shape, window, variant.attention),
          feed_forward_norm(
              Norm::rms(block.at(variant.feed_forward_norm), variant.shape.width, read_rms_epsilon(config))),
          feed_forward(block, variant.shape.width, config.size(keys::kHidden),
                       read_activation(config, {"", "hidden_act"}, Function::Silu),
                       bias_if(config.get({"", "mlp_bias"}, false))) {}

    Value operator()(Value x, const Rope* rope) const {
        x = x + attention(attention_norm(x), rope);
        return x + feed_forward(feed_forward_norm(x));
    }

    Norm attention_norm;
    SelfAttention attention;
    Norm feed_forward_norm;
    GatedFeedForward feed_forward;
};

}  // namespace

LlamaVariant read_llama(const Config& config, int window) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = variant.attention.output_bias = bias_if(config.get({"", "attention_bias"}, false));
    // GGUF reorders the rows of Q and K so that each rotated pair is adjacent.
    variant.rope.pairing = config.by_format(RopePairing::Adjacent, RopePairing::Halves);
    variant.windows = read_layer_windows(config, window, [](int /*layer*/) { return true; });
    return variant;
}

float read_rms_epsilon(const Config& config) {
    return static_cast<float>(config.positive(keys::kRmsEpsilon, config.by_format<std::optional<double>>({}, 1e-6)));
}

Value llama_decoder(Graph& graph, const Config& config, const Weights& root, const LlamaVariant& variant) {
    const Weights model = root.at({"", "model|"});
    const int width = variant.shape.width;
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}), root.at({"output", "lm_head"}),
                                width);
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);
    const Norm output_norm = Norm::rms(model.at({"output_norm", "norm"}), width, read_rms_epsilon(config));

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Block block(graph, config, model.at({"blk", "layers"}).at(layer), variant, variant.windows[layer]);
        x = block(x, variant.layers_without_rope.contains(layer) ? nullptr : &rope);
    }
    return vocabulary.logits(output_norm(x));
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
