// T5: an encoder, and a decoder that attends to it. There is no position embedding. Instead each head adds to its
// scores a learned bias for the bucket that the distance falls in.
#include <cmath>

#include "layers/attention.h"
#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

constexpr Name kEmbedding{"token_embd", "shared|encoder.embed_tokens"};
constexpr Name kLayers{"block_count", "num_layers"};
constexpr Name kHeads{keys::kHeads.gguf, "num_heads"};
constexpr Name kBuckets{"attention.relative_buckets_count", "relative_attention_num_buckets"};

struct Settings {
    Settings(const Config& config, const Weights& root)
        : width(config.size(keys::kWidth)),
          heads(config.size(kHeads)),
          head_size(config.size({keys::kHeadSize.gguf, "d_kv"})),
          hidden(config.size({keys::kHidden.gguf, "d_ff"})),
          buckets(config.size(kBuckets, 32)),
          reach(config.size({"", "relative_attention_max_distance"}, 128, 1 << 16)),
          epsilon(static_cast<float>(config.positive({keys::kRmsEpsilon.gguf, "layer_norm_epsilon"}, 1e-6))) {
        config.product(kHeads, heads, std::max(head_size, 2 * reach + 1));
        config.in_gguf("attention.value_length", head_size);
        if (buckets < 4 || buckets / 2 >= reach)
            config.refuse(kBuckets, "does not suit the farthest distance; correct the file or fetch it again");
        constexpr Name kKind{"", "feed_forward_proj"};
        const std::string kind =
            config.get<std::string>(kKind, root.has({"enc.blk.0.ffn_gate.weight", ""}) ? "gated-gelu" : "relu");
        if (kind != "relu" && kind != "gated-gelu")
            config.refuse(kKind, "is not relu or gated-gelu; use another model");
        is_gated = kind != "relu";
    }

    int width;
    int heads;
    int head_size;
    int hidden;
    int buckets;
    int reach;
    float epsilon;
    bool is_gated = false;
};

/// Half of the buckets hold one distance each, and the rest grow geometrically. Some bounds are whole numbers, so the
/// arithmetic is F32's, as in the reference.
int bucket_of(int distance, int buckets, int reach) {
    const int exact = buckets / 2;
    if (distance < exact) return distance;
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(reach) / exact));
    return std::min(exact + static_cast<int>(share * static_cast<float>(buckets - exact)), buckets - 1);
}

/// The first layer's table serves them all. An encoder has half of its buckets for each side.
op::Attend read_scoring(const Settings& s, const Weights& blocks, bool is_two_sided) {
    const std::vector<float> table = blocks.at(0)
                                         .at({"attn_rel_b", "layer.0.SelfAttention.relative_attention_bias"})
                                         .values("weight", {s.buckets, s.heads});
    const int side = is_two_sided ? s.buckets / 2 : s.buckets;
    std::vector<float> biases;
    for (int head = 0; head < s.heads; ++head) {
        for (int after = -s.reach; after <= s.reach; ++after) {
            const int bucket = bucket_of(std::abs(after), side, s.reach) + (is_two_sided && after > 0 ? side : 0);
            biases.push_back(table[bucket * s.heads + head]);
        }
    }
    return {.by_distance = make_constant(std::move(biases)), .reach = s.reach};
}

Value norm(const Settings& s, const Weights& weights, Value x) { return Norm::rms(weights, s.width, s.epsilon)(x); }

/// Queries come from `x`, and keys and values from `source`. Scores are not scaled.
Value attention(const Settings& s, const Weights& block, const std::string& in_gguf, const std::string& in_folder,
                Value x, Value source, Cache cache, const op::Attend& scoring) {
    const auto linear = [&](const char* letter, Value input, int outputs) {
        return Linear(block.at({in_gguf + letter, in_folder + letter}), input.width(), outputs)(input);
    };
    const Value q = linear("q", x, s.heads * s.head_size);
    const Value k = linear("k", source, q.width());
    store(cache, k, linear("v", source, q.width()));
    return linear("o", attend(q, cache, scoring), s.width);
}

Value self_attention(const Settings& s, const Weights& block, Value x, Cache cache, const op::Attend& scoring) {
    x = norm(s, block.at({"attn_norm", "layer.0.layer_norm"}), x);
    return attention(s, block, "attn_", "layer.0.SelfAttention.", x, x, cache, scoring);
}

/// Unlike the other branches, it returns the sum with `x`.
Value cross_attention(const Settings& s, const Weights& block, Value x, Value source) {
    block.ignore({"cross_attn_rel_b.weight", "layer.1.EncDecAttention.relative_attention_bias.weight"});
    const Cache cache = declare_cache(*x.graph, {s.heads, s.head_size, 0, CacheSpec::Of::Image});
    const Value queries = sighted_tokens(norm(s, block.at({"cross_attn_norm", "layer.1.layer_norm"}), x));
    return merge_sighted(x, sighted_tokens(x) + attention(s, block, "cross_attn_", "layer.1.EncDecAttention.", queries,
                                                          source, cache, {}));
}

Value feed_forward(const Settings& s, const Weights& weights, Value x) {
    x = norm(s, weights.at({"ffn_norm", "layer_norm"}), x);
    constexpr GatedFeedForward::Names kNames{{"ffn_gate", "DenseReluDense.wi_0"},
                                             {"ffn_up", "DenseReluDense.wi_1|DenseReluDense.wi"},
                                             {"ffn_down", "DenseReluDense.wo"}};
    if (s.is_gated)
        return GatedFeedForward(weights, s.width, s.hidden, Function::GeluTanh, Linear::Bias::IfImplied, kNames)(x);
    const Linear up(weights.at(kNames.up), s.width, s.hidden);
    return Linear(weights.at(kNames.down), s.hidden, s.width)(relu(up(x)));
}

/// Before a decoder its rows are a tower's, and alone they are the sequence's tokens.
Value encoder(const Settings& s, const Config& config, const Weights& root, Value x) {
    const bool is_alone = x.rows() == Rows{};
    const Weights blocks = root.at({"enc.blk", "encoder.block"});
    const op::Attend scoring = read_scoring(s, blocks, /*is_two_sided=*/true);
    const CacheSpec spec{.heads = s.heads,
                         .head_size = s.head_size,
                         .of = is_alone ? CacheSpec::Of::Sequence : CacheSpec::Of::Tower,
                         .sees_ahead = is_alone};
    Cache cache;
    for (int layer = 0; layer < config.size(kLayers, {}, Config::kMostLayers); ++layer) {
        if (is_alone || layer == 0) cache = declare_cache(*x.graph, spec);
        x = x + self_attention(s, blocks.at(layer), x, cache, scoring);
        x = x + feed_forward(s, blocks.at(layer).at({"", "layer.1"}), x);
        if (is_alone) end_layer(x);
    }
    return norm(s, root.at({"enc.output_norm", "encoder.final_layer_norm"}), x);
}

void ignore_copies_of_the_embedding(const Weights& root) {
    for (const char* stack : {"encoder", "decoder"}) root.at({"", stack}).ignore({"", "embed_tokens.weight"});
}

}  // namespace

const char* t5_defaults() { return R"({"n_positions": 512})"; }

Value t5_encoder(Graph& graph, const Config& config, const Weights& root) {
    const Settings s(config, root);
    ignore_copies_of_the_embedding(root);
    const Weights table = root.at(kEmbedding);
    const Matrix rows = make_matrix(table.matrix("weight", config.size("vocab_size", table.rows("weight")), s.width));
    return end_stack(encoder(s, config, root, or_supplied(lookup(graph, {rows}))));
}

Value t5(Graph& graph, const Config& config, const Weights& root) {
    const Settings s(config, root);
    ignore_copies_of_the_embedding(root);
    config.require("decoder_start_token_id", 0);
    const Weights head = root.at({"output", "lm_head"});
    const Vocabulary vocabulary(config, root.at(kEmbedding), head, s.width);
    const Value source =
        real_patches(encoder(s, config, root, lookup(graph, {vocabulary.table(), op::Lookup::By::Label})));

    const Weights blocks = root.at({"dec.blk", "decoder.block"});
    const op::Attend scoring = read_scoring(s, blocks, /*is_two_sided=*/false);
    const int layers =
        config.size({"decoder_block_count", "num_decoder_layers"}, config.size(kLayers), Config::kMostLayers);
    // The source's token lies past the table, and so takes the row of the decoder's start.
    Value x = lookup(graph, {.table = vocabulary.table(), .first_row_for_rest = true});
    for (int layer = 0; layer < layers; ++layer) {
        const Weights block = blocks.at(layer);
        x = x + self_attention(s, block, x, declare_cache(graph, {s.heads, s.head_size}), scoring);
        x = cross_attention(s, block, x, source);
        x = end_layer(x + feed_forward(s, block.at({"", "layer.2"}), x));
    }
    x = norm(s, root.at({"dec.output_norm", "decoder.final_layer_norm"}), x);
    // The first T5 was trained with its head tied, and its input scaled down.
    const bool was_tied = config.get({"", "tie_word_embeddings"}, config.by_format(!head.has("weight"), true));
    return vocabulary.logits(config.get({"", "scale_decoder_outputs"}, was_tied) ? x * (1 / std::sqrt(s.width)) : x);
}

Senses t5_senses(const Config& config, const Weights& root) {
    return {.source = config.size("vocab_size", root.at(kEmbedding).rows("weight"))};
}

}  // namespace quern::models
