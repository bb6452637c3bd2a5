// GLM-4.5 and its successors: half of each head is turned, and after a few dense layers come DeepSeek V3's mixtures.
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

Value glm4_moe(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.attention.qkv_bias = read_attention_bias(config);
    if (config.get({"", "use_qk_norm"}, false) || root.implies("blk.0.attn_q_norm.weight"))
        variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    variant.rope.default_share = 0.5;
    variant.predictor = PredictorPlace::AfterLayers;
    variant.feed_forward_norm.gguf = "post_attention_norm";

    Mixture::Shape shape = Mixture::Shape::read_with_shared(config, op::Route::Gating::Sigmoid);
    shape.has_choice_bias = true;
    const int dense_layers = config.count(keys::kLeadingDense, config.by_format(0, 1));
    variant.feed_forward = [&](const Weights& block, int layer, Value x) {
        if (layer < dense_layers) return dense_feed_forward(config, block, x);
        return Mixture(block, kUsualExperts, shape, read_hidden_activation(config))(x);
    };
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
