#include "layers/attention.h"

#include <cmath>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/keys.h"

namespace quern {

namespace {

constexpr Name kQuery{"attn_q", "self_attn.q_proj"};
constexpr Name kJoined{"attn_qkv", ""};

int query_width(const AttentionShape& shape, const SelfAttention::Options& options) {
    return (options.is_gated ? 2 : 1) * shape.heads * shape.head_size;
}

std::optional<Norm> read_norm(const Weights& weights, int heads, int head_size, const SelfAttention::Options& options) {
    using enum SelfAttention::Options::Norms;
    if (!options.head_norm_epsilon) return std::nullopt;
    if (options.norms == EachHeadWithoutGain) return Norm::gainless_rms(head_size, *options.head_norm_epsilon);
    return Norm::rms(weights, options.norms == WholeProjection ? heads * head_size : head_size,
                     *options.head_norm_epsilon, options.gain);
}

Value normed(const std::optional<Norm>& norm, Value x) { return norm ? (*norm)(x) : x; }

}  // namespace

AttentionShape AttentionShape::read(const Config& config, std::optional<int> default_head_size) {
    AttentionShape shape;
    shape.width = config.size(keys::kWidth);
    shape.heads = config.size(keys::kHeads);
    shape.kv_heads = config.largest(keys::kKvHeads, shape.heads);
    shape.head_size = config.size(keys::kHeadSize, default_head_size.value_or(shape.width / shape.heads));
    config.in_gguf("attention.value_length", shape.head_size);
    config.product(keys::kHeads, shape.heads, shape.head_size);
    if (shape.kv_heads == 0 || shape.heads % shape.kv_heads != 0) {
        config.refuse(keys::kKvHeads,
                      fmt::format("is {}, which does not divide the {} heads; correct the file or fetch "
                                  "it again",
                                  shape.kv_heads, shape.heads));
    }
    return shape;
}

float AttentionShape::scale() const { return static_cast<float>(1 / std::sqrt(head_size)); }

Linear::Bias read_attention_bias(const Config& config, bool usual_in_folder) {
    return bias_if(config.get({"", "attention_bias"}, config.is_folder() && usual_in_folder));
}

Weights paired_in_gguf(const Weights& projection, int heads, int head_size) {
    if (head_size % 2 != 0) return projection;
    std::vector<int> order(static_cast<size_t>(heads) * head_size);
    for (int row = 0; row < std::ssize(order); ++row)
        order[row] = row / head_size * head_size + row % head_size / 2 + row % 2 * (head_size / 2);
    return projection.changed_in_gguf({std::move(order)});
}

QueryKeyValue QueryKeyValue::split(Value all, const AttentionShape& shape) {
    const int keys = shape.kv_heads * shape.head_size;
    const int queries = all.width() - 2 * keys;
    return {slice(all, 0, queries), slice(all, queries, keys), slice(all, queries + keys, keys)};
}

QueryKeyValue QueryKeyValue::project(const Weights& block, const std::array<Name, 3>& names,
                                     const AttentionShape& shape, Value x) {
    const auto linear = [&](Name name, int outputs) {
        return Linear(block.at(name), shape.width, outputs, Linear::Bias::Required)(x);
    };
    if (block.at(kJoined).implies("weight")) return split(linear(kJoined, shape.projected_width()), shape);
    const int keys = shape.kv_heads * shape.head_size;
    return {linear(names[0], shape.heads * shape.head_size), linear(names[1], keys), linear(names[2], keys)};
}

Value QueryKeyValue::attend(const CacheSpec& spec, op::Attend scoring) const {
    const Cache cache = declare_cache(*query.graph, spec);
    store(cache, key, value);
    return quern::attend(query, cache, std::move(scoring));
}

SelfAttention::SelfAttention(Graph& graph, const Weights& block, AttentionShape shape, int window,
                             const Options& options)
    : is_joined_(block.at(kJoined).implies("weight")),
      query_(block.at(is_joined_ ? kJoined : kQuery), shape.width,
             query_width(shape, options) + (is_joined_ ? 2 * shape.kv_heads * shape.head_size : 0), options.qkv_bias),
      output_(block.at({"attn_output", "self_attn.o_proj"}), shape.heads * shape.head_size, shape.width,
              options.output_bias),
      cache_(options.shared ? *options.shared : declare_cache(graph, shape.cache(window, options.is_chunked))),
      shape_(shape),
      options_(options) {
    const Weights key = block.at({"attn_k", "self_attn.k_proj"});
    const Weights key_norm = block.at({"attn_k_norm", "self_attn.k_norm"});
    const Weights value = block.at({"attn_v", "self_attn.v_proj"});
    const std::optional<float> epsilon = options.head_norm_epsilon;
    block.at({"", "self_attn.rotary_emb"}).ignore("inv_freq");  // old folders saved the frequencies

    if (options.is_paired_in_gguf) {
        paired_in_gguf(block.at(kQuery), shape.heads, shape.head_size);
        paired_in_gguf(key, shape.kv_heads, shape.head_size);
    }
    query_norm_ = read_norm(block.at({"attn_q_norm", "self_attn.q_norm"}), shape.heads, shape.head_size, options);
    if (options.shared) {
        for (const Weights& unused : {key, key_norm, value}) unused.ignore_all();
        // llama.cpp does not use them either, but insists that they are there.
        for (const Weights& unused : {key, value})
            unused.in_gguf("weight", zeros({int64_t{shape.kv_heads} * shape.head_size, shape.width}));
        if (epsilon) key_norm.in_gguf("weight", zeros({shape.head_size}));
        return;
    }
    if (!is_joined_) key_.emplace(key, shape.width, shape.kv_heads * shape.head_size, options.qkv_bias);
    if (!is_joined_ && !options.keys_are_values)
        value_.emplace(value, shape.width, shape.kv_heads * shape.head_size, options.qkv_bias);
    key_norm_ = read_norm(key_norm, shape.kv_heads, shape.head_size, options);
    if (epsilon && options.normalizes_values) value_norm_ = Norm::gainless_rms(shape.head_size, *epsilon);
}

/// A layer that shares a cache has only queries.
QueryKeyValue SelfAttention::project(Value x) const {
    const Value first = query_(x);
    if (is_joined_) return QueryKeyValue::split(first, shape_);
    if (options_.shared) return {first, {}, {}};
    const Value key = (*key_)(x);
    return {first, key, value_ ? (*value_)(x) : key};
}

Value SelfAttention::operator()(Value x, const Rope* rope) const {
    const int size = shape_.head_size;
    const auto turned = [rope](Value heads) { return rope != nullptr ? (*rope)(heads) : heads; };
    const auto [projected, key, value] = project(x);
    Value q = turned(normed(query_norm_, options_.is_gated ? slice_heads(projected, 2 * size, 0, size) : projected));
    if (options_.sharpness) q = q * spread(*options_.sharpness, q.width());
    if (!options_.shared) {
        const Value k = turned(normed(key_norm_, key));
        store(cache_, k, normed(value_norm_, value));
    }
    const Value y = attend(
        q, cache_, {.scale = options_.scale.value_or(shape_.scale()), .cap = options_.cap, .sinks = options_.sinks});
    return output_(options_.is_gated ? y * sigmoid(slice_heads(projected, 2 * size, size, size)) : y);
}

std::vector<int> read_layer_windows(const Config& config, int window,
                                    const std::function<bool(int)>& slides_by_default) {
    constexpr Name kLayerTypes{"", "layer_types"};
    std::vector<int> windows(config.layers());
    if (config.has(kLayerTypes)) config.require_layer_count(kLayerTypes, config.strings(kLayerTypes).size());
    for (int layer = 0; layer < std::ssize(windows); ++layer) {
        bool slides = slides_by_default(layer);
        if (config.has(kLayerTypes)) {
            const std::string& type = config.strings(kLayerTypes)[layer];
            slides = type == "sliding_attention" || type == "chunked_attention";
            if (!slides && type != "full_attention") {
                config.refuse(kLayerTypes,
                              fmt::format("has {}, which is not supported; use another model", quote(type)));
            }
        }
        windows[layer] = slides ? window : 0;
    }
    return windows;
}

}  // namespace quern
