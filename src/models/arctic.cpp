// Snowflake Arctic: a small dense Llama, with a mixture of experts beside each whole block.
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

Value arctic(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "use_residual"}, true);
    config.require({"", "parallel_attn_mlp_res"}, true);
    config.require({"", "moe_layer_frequency"}, 1);
    LlamaVariant variant = read_llama(config);
    variant.feed_forward_norm.hf = "residual_layernorm";
    const Function activation = read_hidden_activation(config);
    variant.feed_forward = [&](const Weights& block, int /*layer*/, Value x) {
        constexpr GatedFeedForward::Names kNames{
            {"ffn_gate", "residual_mlp.w1"}, {"ffn_up", "residual_mlp.w3"}, {"ffn_down", "residual_mlp.w2"}};
        return GatedFeedForward(block, x.width(), x.width(), activation, Linear::Bias::IfImplied, kNames)(x);
    };
    const Mixture::Shape shape = Mixture::Shape::read(config);
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);

    return decoder_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        const Value dense = llama_block(config, block, variant, layer, rope, x);
        const Mixture mixture(block, kMixtralExperts, shape, activation);
        return dense + mixture(rms_norm(config, block.at({"ffn_norm_exps", "post_attention_layernorm"}), x));
    });
}

}  // namespace quern::models
