// Falcon 7B to 180B: attention and an ungated feed-forward layer side by side, behind one LayerNorm or one each.
#include "layers/attention.h"
#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

AttentionShape read_shape(const Config& config) {
    AttentionShape shape = AttentionShape::read(config);
    if (config.is_gguf()) return shape;
    constexpr Name kKvHeads{"", "num_kv_heads"};
    if (config.get({"", "new_decoder_architecture"}, false)) {
        shape.kv_heads = config.size(kKvHeads, shape.heads);
    } else if (config.get({"", "multi_query"}, true)) {
        shape.kv_heads = 1;
    }
    if (shape.heads % shape.kv_heads != 0)
        config.refuse(kKvHeads, "does not divide the heads; correct the file or fetch it again");
    config.in_gguf(keys::kKvHeads.gguf, shape.kv_heads);
    return shape;
}

/// A folder has, for each cached head, its queries, its key and its value. GGUF has all of each together.
QueryKeyValue query_key_value(const Config& config, const Weights& weights, const AttentionShape& shape, Value x) {
    const int size = shape.head_size;
    const int queries = shape.heads / shape.kv_heads * size;
    const int period = queries + 2 * size;
    const Value all = Linear(weights, shape.width, shape.projected_width())(x);
    std::vector<int> order;
    for (const auto [first, count] : {std::array{0, queries}, {queries, size}, {queries + size, size}}) {
        for (int i = 0; i < shape.kv_heads * count; ++i) order.push_back(i / count * period + first + i % count);
    }
    weights.changed_in_gguf({order});
    if (config.is_gguf()) return QueryKeyValue::split(all, shape);
    return {slice_heads(all, period, 0, queries), slice_heads(all, period, queries, size),
            slice_heads(all, period, queries + size, size)};
}

}  // namespace

const char* falcon_defaults() { return R"({"max_position_embeddings": 2048})"; }

Value falcon(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "parallel_attn"}, true);
    config.require({"", "alibi"}, false);
    config.require({"", "bias"}, false);
    const AttentionShape shape = read_shape(config);
    const int width = shape.width;
    const int hidden = config.size({keys::kHidden.gguf, "ffn_hidden_size"}, 4 * width);
    const float epsilon = read_layer_epsilon(config);
    const Function activation = read_activation(config, {"", "activation"}, Function::GeluErf);
    const bool has_two_norms =
        root.implies("blk.0.attn_norm_2.weight") ||
        (config.get({"", "new_decoder_architecture"}, false) && config.get({"", "num_ln_in_parallel_attn"}, 2) == 2);
    const Rope rope(graph, config, root, shape.head_size, {});
    const Weights model = root.at({"", "transformer"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "word_embeddings"}), root.at({"output", "lm_head"}),
                                width);

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights block = model.at({"blk", "h"}).at(layer);
        const auto norm = [&](Name name) { return Norm::layer(block.at(name), width, epsilon)(x); };
        const Linear output(block.at({"attn_output", "self_attention.dense"}), shape.heads * shape.head_size, width);
        const Linear up(block.at({"ffn_up", "mlp.dense_h_to_4h"}), width, hidden);
        const Linear down(block.at({"ffn_down", "mlp.dense_4h_to_h"}), hidden, width);

        const Value input = norm({"attn_norm", has_two_norms ? "ln_mlp" : "input_layernorm"});
        const QueryKeyValue heads = query_key_value(config, block.at({"attn_qkv", "self_attention.query_key_value"}),
                                                    shape, has_two_norms ? norm({"attn_norm_2", "ln_attn"}) : input);
        x = x + output(heads.turned(rope).attend(shape.cache(), {.scale = shape.scale()}));
        x = end_layer(x + down(activate(activation, up(input))));
    }
    return vocabulary.logits(Norm::layer(model.at({"output_norm", "ln_f"}), width, epsilon)(x));
}

}  // namespace quern::models
