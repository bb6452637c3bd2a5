// Phi-1.5 and Phi-2: attention and an ungated feed-forward layer side by side, with biases throughout, the head's too.
#include "layers/attention.h"
#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

constexpr Linear::Bias kBias = Linear::Bias::Required;

constexpr std::array<Name, 3> kQueryKeyValue{
    {{"attn_q", "self_attn.q_proj"}, {"attn_k", "self_attn.k_proj"}, {"attn_v", "self_attn.v_proj"}}};

}  // namespace

Value phi2(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "qk_layernorm"}, false);
    const AttentionShape shape = AttentionShape::read(config);
    const int width = shape.width;
    const int hidden = config.size(keys::kHidden);
    const float epsilon = read_layer_epsilon(config);
    const Function activation = read_hidden_activation(config, Function::GeluTanh);
    const Rope rope(graph, config, root, shape.head_size, {.default_share = 0.5});
    const Weights model = root.at({"", "model"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "embed_tokens"}), root.at({"output", "lm_head"}), width,
                                /*extra_inputs=*/0, kBias);

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights block = model.at({"blk", "layers"}).at(layer);
        const Linear output(block.at({"attn_output", "self_attn.dense"}), shape.heads * shape.head_size, width, kBias);
        const Linear up(block.at({"ffn_up", "mlp.fc1"}), width, hidden, kBias);
        const Linear down(block.at({"ffn_down", "mlp.fc2"}), hidden, width, kBias);

        const Value input = Norm::layer(block.at({"attn_norm", "input_layernorm"}), width, epsilon)(x);
        const QueryKeyValue heads = QueryKeyValue::project(block, kQueryKeyValue, shape, input);
        x = x + output(heads.turned(rope).attend(shape.cache(), {.scale = shape.scale()}));
        x = end_layer(x + down(activate(activation, up(input))));
    }
    return vocabulary.logits(Norm::layer(model.at({"output_norm", "final_layernorm"}), width, epsilon)(x));
}

}  // namespace quern::models
