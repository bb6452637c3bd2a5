#include "models/rwkv.h"

#include <cmath>

#include "base/error.h"
#include "layers/embedding.h"
#include "layers/keys.h"
#include "layers/norm.h"
#include "models/stack.h"

namespace quern::models {

int read_rwkv_head_size(const Config& config, std::optional<int> fallback) {
    constexpr Name kHeadSize{"wkv.head_size", "head_size|head_dim"};
    constexpr int kLargest = 4096;  // a head's state is this squared
    const int size = config.size(kHeadSize, fallback, kLargest);
    if (const int width = config.size(keys::kWidth); width % size != 0) {
        config.refuse(kHeadSize, fmt::format("is {}, which does not divide the width of {}; correct the file or fetch "
                                             "it again",
                                             size, width));
    }
    config.in_gguf(keys::kHeads.gguf, 0);  // which tells llama.cpp that there is no attention
    return size;
}

void stack_shares_in_gguf(const Weights& weights, const std::vector<float>& shares, int width) {
    weights.in_gguf(kStackedShares, Tensor::of_floats({std::ssize(shares) / width, 1, 1, width}, shares));
}

Value qwen2_stack(Graph& graph, const Config& config, const Weights& root, const TraceMix& time) {
    config.in_gguf("token_shift_count", 1);
    return decoder_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        x = x + time(block, layer, attention_input(config, block, x));
        return x + feed_forward_branch(config, block, x);
    });
}

Value group_norm(const Config& config, const Weights& weights, Value x, int head_size) {
    // Folders have two ways to state it, and GGUF has none. It is 64e-5 in every published model.
    constexpr Name kBaseEpsilon{"", "norm_eps"};
    const double epsilon = config.has(kBaseEpsilon) ? head_size * config.positive(kBaseEpsilon)
                                                    : 1e-5 * std::pow(config.positive({"", "head_size_divisor"}, 8), 2);
    const Constant gain = make_constant(weights.vector("weight", x.width()));
    const Constant bias = make_constant(weights.vector("bias", x.width()));
    return Norm::gainless_layer(head_size, static_cast<float>(epsilon))(x) * gain + bias;
}

Value channel_mix(const Config& config, const Weights& block, Value x, Value towards_previous, int usual_hidden) {
    const Weights weights = channel_weights(block);
    const Weights key_weights = weights.at({"channel_mix_key", "key"});
    const int width = x.width();
    const int hidden = config.size(keys::kHidden, key_weights.rows("weight").value_or(usual_hidden));
    const Constant share = make_constant(weights.vector({"channel_mix_lerp_k.weight", "x_k|time_maa_k"}, width));
    const Linear key(key_weights, width, hidden);
    const Linear value(weights.at({"channel_mix_value", "value"}), hidden, width);
    return value(square(relu(key(x + towards_previous * share))));
}

Value rwkv_stack(Graph& graph, const Config& config, const Weights& root, const TraceMix& time, const TraceMix& channel,
                 int halving_period) {
    const Weights model = root.at({"", "model|rwkv"});
    const int width = config.size(keys::kWidth);
    const float epsilon = read_layer_epsilon(config);
    const auto norm = [&](const Weights& weights, Value x) { return Norm::layer(weights, width, epsilon)(x); };
    const Vocabulary vocabulary(config, model.at({"token_embd", "embeddings"}), root.at({"output", "lm_head|head"}),
                                width);

    Value x = norm(model.at({"token_embd_norm", "layers.0.pre_norm|pre_ln|blocks.0.pre_ln"}), vocabulary.embed(graph));
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights block = model.at({"blk", "layers|blocks"}).at(layer);
        // What is added must shrink as the stream has. GGUF has done that to the weights.
        const float factor = std::ldexp(1.0F, halving_period > 0 ? -(layer / halving_period) : 0);
        for (const char* last : {"time_mix_output", "channel_mix_value"})
            block.at(last).changed_in_gguf({.factor = factor});
        const auto shrunk = [&](Value y) { return config.is_folder() && factor != 1 ? y * factor : y; };
        x = x + shrunk(time(block, layer, norm(block.at({"attn_norm", "attn_norm|ln1"}), x)));
        x = x + shrunk(channel(block, layer, norm(block.at({"attn_norm_2", "ffn_norm|ln2"}), x)));
        if (halving_period > 0 && (layer + 1) % halving_period == 0) x = x * 0.5;
        end_layer(x);
    }
    return vocabulary.logits(norm(model.at({"output_norm", "norm|ln_out"}), x));
}

}  // namespace quern::models
