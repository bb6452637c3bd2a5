// BitNet b1.58 is Llama with ternary matrices, and one more norm before the last matrix of each branch. The first
// models gate with SiLU, and the 2B-4T model with a squared ReLU.
#include "checkpoint/ternary_weights.h"
#include "layers/attention.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/stack.h"

namespace quern::models {

namespace {

/// A folder that has the weights of training leaves them to be rounded. Early GGUF files keep the scale apart.
Value ternary_linear(const Weights& weights, bool rounds, Value x, int outputs) {
    Tensor matrix = weights.matrix("weight", outputs, x.width());
    if (rounds && !is_quantized(matrix.type)) {
        matrix = ternarized(matrix);
        weights.in_gguf("weight", matrix);
    }
    const Value y = Linear(matrix)(x);
    return weights.implies("scale") ? y * weights.vector("scale", 1).front() : y;
}

Value bitnet_decoder(Graph& graph, const Config& config, const Weights& root, bool rounds, Value (*gating)(Value)) {
    config.require({"", "attention_bias"}, false);
    const AttentionShape shape = AttentionShape::read(config);
    const int hidden = config.size(keys::kHidden);
    const Rope rope(graph, config, root, shape.head_size, {});

    return decoder_stack(graph, config, root, [&](const Weights& block, int /*layer*/, Value x) {
        const auto linear = [&](Name name, Value input, int outputs) {
            return ternary_linear(block.at(name), rounds, input, outputs);
        };
        const auto norm = [&](Name name, Value input) { return rms_norm(config, block.at(name), input); };
        block.at({"", "self_attn.rotary_emb"}).ignore("inv_freq");

        Value input = norm(kAttentionNorm, x);
        const QueryKeyValue heads{linear({"attn_q", "self_attn.q_proj"}, input, shape.heads * shape.head_size),
                                  linear({"attn_k", "self_attn.k_proj"}, input, shape.kv_heads * shape.head_size),
                                  linear({"attn_v", "self_attn.v_proj"}, input, shape.kv_heads * shape.head_size)};
        const Value attended = heads.turned(rope).attend(shape.cache(), {.scale = shape.scale()});
        x = x + linear({"attn_output", "self_attn.o_proj"},
                       norm({"attn_sub_norm", "self_attn.attn_sub_norm|self_attn.inner_attn_ln"}, attended),
                       shape.width);

        input = norm(kFeedForwardNorm, x);
        const Value up = linear({"ffn_up", "mlp.up_proj"}, input, hidden);
        const Value gated = gating(linear({"ffn_gate", "mlp.gate_proj"}, input, hidden)) * up;
        return x + linear({"ffn_down", "mlp.down_proj"},
                          norm({"ffn_sub_norm", "mlp.ffn_sub_norm|mlp.ffn_layernorm"}, gated), shape.width);
    });
}

}  // namespace

Value bitnet(Graph& graph, const Config& config, const Weights& root) {
    config.require<std::string>({"", "hidden_act"}, "silu");
    return bitnet_decoder(graph, config, root, config.is_folder(), silu);
}

Value bitnet_2b(Graph& graph, const Config& config, const Weights& root) {
    config.require<std::string>({"", "hidden_act"}, "relu2");
    const bool rounds = config.is_folder() &&
                        config.get<std::string>({"", "quantization_config.quantization_mode"}, "offline") == "online";
    return bitnet_decoder(graph, config, root, rounds, [](Value gate) { return square(relu(gate)); });
}

}  // namespace quern::models
