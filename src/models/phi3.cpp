// Phi-3 and Phi-4 are Llama with Q, K and V in one matrix, and gate and up in another.
#include "layers/attention.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/stack.h"

namespace quern::models {

Value phi3(Graph& graph, const Config& config, const Weights& root) {
    const AttentionShape shape = AttentionShape::read(config);
    const int hidden = config.size(keys::kHidden);
    const int stated_window = config.count(keys::kWindow, 0);
    const int window = stated_window < config.size(keys::kContext) ? stated_window : 0;
    const Rope rope(graph, config, root, shape.head_size, {.default_share = 1});

    return decoder_stack(graph, config, root, [&](const Weights& block, int /*layer*/, Value x) {
        const Linear query_key_value(block.at({"attn_qkv", "self_attn.qkv_proj"}), shape.width,
                                     shape.projected_width());
        const Linear output(block.at({"attn_output", "self_attn.o_proj"}), shape.heads * shape.head_size, shape.width);
        const Linear gate_up(block.at({"ffn_up", "mlp.gate_up_proj"}), shape.width, 2 * hidden);
        const Linear down(block.at({"ffn_down", "mlp.down_proj"}), hidden, shape.width);

        const auto heads = QueryKeyValue::split(query_key_value(attention_input(config, block, x)), shape);
        x = x + output(heads.turned(rope).attend(shape.cache(window), {.scale = shape.scale()}));
        const Value both = gate_up(rms_norm(config, block.at(kFeedForwardNorm), x));
        const Value up = slice(both, hidden, hidden);
        return x + down(activate(read_hidden_activation(config), slice(both, 0, hidden)) * up);
    });
}

}  // namespace quern::models
