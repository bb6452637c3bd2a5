// MPT: GPT-2 without biases or position embeddings. Instead, each head's scores fall with distance (ALiBi).
#include <bit>
#include <cmath>

#include "layers/attention.h"
#include "layers/embedding.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

/// A geometric series down to 2^-steepness, over the next power of two of heads. If that is too many, every second one
/// comes first.
Constant alibi_slopes(int heads, double steepness) {
    const auto whole = static_cast<int>(std::bit_ceil(static_cast<unsigned>(heads)));
    std::vector<float> slopes(heads);
    for (int head = 0; head < heads; ++head) {
        const int skipping = head < whole / 2 ? 2 * head + 2 : 2 * (head - whole / 2) + 1;
        slopes[head] = static_cast<float>(std::exp2(-steepness * (whole == heads ? head + 1 : skipping) / whole));
    }
    return make_constant(std::move(slopes));
}

}  // namespace

Value mpt(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "attn_config.alibi"}, true);
    config.require({"", "attn_config.qk_ln"}, false);
    config.require({"", "attn_config.prefix_lm"}, false);
    config.require({"", "no_bias"}, true);
    const AttentionShape shape = AttentionShape::read(config);
    const int width = shape.width;
    const int hidden = config.size(keys::kHidden, 4 * width);
    config.require({"", "expansion_ratio"}, 4);
    const float epsilon = read_layer_epsilon(config);
    const double clip = config.get({"attention.clamp_kqv", "attn_config.clip_qkv"}, 0.0);
    const op::Attend scoring{
        .scale = static_cast<float>(config.positive({"", "attn_config.softmax_scale"}, shape.scale())),
        .slopes =
            alibi_slopes(shape.heads, config.positive({"attention.max_alibi_bias", "attn_config.alibi_bias_max"}, 8))};
    const auto norm = [&](const Weights& weights, Value x) {
        return Norm::layer(weights, width, epsilon, weights.implies("bias"))(x);
    };
    const Weights model = root.at({"", "transformer"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "wte"}), root.at({"output", "lm_head"}), width);

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights block = model.at({"blk", "blocks"}).at(layer);
        const Linear query_key_value(block.at({"attn_qkv", "attn.Wqkv"}), width, shape.projected_width());
        const Linear output(block.at({"attn_output", "attn.out_proj"}), shape.heads * shape.head_size, width);
        const Linear up(block.at({"ffn_up", "ffn.up_proj"}), width, hidden);
        const Linear down(block.at({"ffn_down", "ffn.down_proj"}), hidden, width);

        Value all = query_key_value(norm(block.at({"attn_norm", "norm_1"}), x));
        if (clip > 0) all = max(min(all, clip), -clip);
        x = x + output(QueryKeyValue::split(all, shape).attend(shape.cache(), scoring));
        x = end_layer(x + down(activate(Function::GeluErf, up(norm(block.at({"ffn_norm", "norm_2"}), x)))));
    }
    return vocabulary.logits(norm(model.at({"output_norm", "norm_f"}), x));
}

}  // namespace quern::models
