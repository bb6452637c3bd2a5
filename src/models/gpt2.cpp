// GPT-2: learned positions, LayerNorm, biases throughout, and an ungated feed-forward block.
#include "layers/attention.h"
#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

struct Settings {
    explicit Settings(const Config& config)
        : shape(AttentionShape::read(config)),
          hidden(config.size(keys::kHidden, 4 * shape.width)),
          epsilon(read_layer_epsilon(config)),
          activation(read_activation(config, {"", "activation_function"}, Function::GeluTanh)),
          scale(config.get({"", "scale_attn_weights"}, true) ? shape.scale() : 1),
          scale_falls_with_depth(config.get({"", "scale_attn_by_inverse_layer_idx"}, false)) {
        if (shape.kv_heads != shape.heads || shape.heads * shape.head_size != shape.width) {
            config.refuse(keys::kHeads,
                          "must split the width evenly, with keys for every head; correct the file or fetch it again");
        }
    }

    AttentionShape shape;
    int hidden;
    float epsilon;
    Function activation;
    float scale;
    bool scale_falls_with_depth;
};

/// transformers calls these Conv1D, and stores them as {inputs, outputs}.
Linear dense(const Weights& weights, int inputs, int outputs) {
    return {weights, inputs, outputs, Linear::Bias::Required, Weights::InFolder::Transposed};
}

struct Block {
    Block(Graph& graph, const Settings& s, const Weights& block, int layer)
        : attention_norm(Norm::layer(block.at({"attn_norm", "ln_1"}), s.shape.width, s.epsilon)),
          query_key_value(dense(block.at({"attn_qkv", "attn.c_attn"}), s.shape.width, 3 * s.shape.width)),
          output(dense(block.at({"attn_output", "attn.c_proj"}), s.shape.width, s.shape.width)),
          feed_forward_norm(Norm::layer(block.at({"ffn_norm", "ln_2"}), s.shape.width, s.epsilon)),
          up(dense(block.at({"ffn_up", "mlp.c_fc"}), s.shape.width, s.hidden)),
          down(dense(block.at({"ffn_down", "mlp.c_proj"}), s.hidden, s.shape.width)),
          activation(s.activation),
          cache(declare_cache(graph, s.shape.cache())),
          scale(s.scale_falls_with_depth ? s.scale / static_cast<float>(layer + 1) : s.scale) {
        // Old folders saved the causal mask.
        block.at({"attn", "attn"}).ignore("bias");
        block.at({"attn", "attn"}).ignore("masked_bias");
    }

    Value operator()(Value x) const {
        const int width = x.width();
        const Value qkv = query_key_value(attention_norm(x));
        store(cache, slice(qkv, width, width), slice(qkv, 2 * width, width));
        x = x + output(attend(slice(qkv, 0, width), cache, scale));
        return x + down(activate(activation, up(feed_forward_norm(x))));
    }

    Norm attention_norm;
    Linear query_key_value;
    Linear output;
    Norm feed_forward_norm;
    Linear up;
    Linear down;
    Function activation;
    Cache cache;
    float scale;
};

}  // namespace

Value gpt2(Graph& graph, const Config& config, const Weights& root) {
    const Settings settings(config);
    const int width = settings.shape.width;
    const Weights model = root.at({"", "transformer|"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "wte"}), root.at({"output", "lm_head"}), width);
    const PositionEmbedding positions(model.at({"position_embd", "wpe"}), config.size(keys::kContext), width);
    const Norm output_norm = Norm::layer(model.at({"output_norm", "ln_f"}), width, settings.epsilon);

    Value x = vocabulary.embed(graph) + positions.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Block block(graph, settings, model.at({"blk", "h"}).at(layer), layer);
        x = end_layer(block(x));
    }
    return vocabulary.logits(output_norm(x));
}

}  // namespace quern::models
