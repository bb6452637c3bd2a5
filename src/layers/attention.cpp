#include "layers/attention.h"

#include <cmath>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/keys.h"

namespace quern {

constexpr Name kQuery{"attn_q", "self_attn.q_proj"};

AttentionShape AttentionShape::read(const Config& config, std::optional<int> default_head_size) {
    AttentionShape shape;
    shape.width = config.size(keys::kWidth);
    shape.heads = config.size(keys::kHeads);
    shape.kv_heads = config.size(keys::kKvHeads, shape.heads);
    shape.head_size = config.size(keys::kHeadSize, default_head_size.value_or(shape.width / shape.heads));
    config.in_gguf("attention.value_length", shape.head_size);
    config.product(keys::kHeads, shape.heads, shape.head_size);
    if (shape.heads % shape.kv_heads != 0) {
        config.refuse(keys::kKvHeads,
                      fmt::format("is {}, which does not divide the {} heads; correct the file or fetch "
                                  "it again",
                                  shape.kv_heads, shape.heads));
    }
    return shape;
}

float AttentionShape::scale() const { return static_cast<float>(1 / std::sqrt(head_size)); }

Weights paired_in_gguf(const Weights& projection, int heads, int head_size) {
    if (head_size % 2 != 0) return projection;
    std::vector<int> order(static_cast<size_t>(heads) * head_size);
    for (int row = 0; row < std::ssize(order); ++row)
        order[row] = row / head_size * head_size + row % head_size / 2 + row % 2 * (head_size / 2);
    return projection.changed_in_gguf({std::move(order)});
}

SelfAttention::SelfAttention(Graph& graph, const Weights& block, AttentionShape shape, int window,
                             const Options& options)
    : query_{{block.at(kQuery), shape.width, shape.heads * shape.head_size, options.qkv_bias}},
      output_(block.at({"attn_output", "self_attn.o_proj"}), shape.heads * shape.head_size, shape.width,
              options.output_bias),
      cache_(options.shared ? *options.shared : declare_cache(graph, shape.cache(window))),
      scale_(options.scale.value_or(shape.scale())) {
    const Weights key = block.at({"attn_k", "self_attn.k_proj"});
    const Weights key_norm = block.at({"attn_k_norm", "self_attn.k_norm"});
    const Weights value = block.at({"attn_v", "self_attn.v_proj"});
    const std::optional<float> epsilon = options.head_norm_epsilon;
    block.at({"", "self_attn.rotary_emb"}).ignore("inv_freq");  // old folders saved the frequencies

    if (options.is_paired_in_gguf) {
        paired_in_gguf(block.at(kQuery), shape.heads, shape.head_size);
        paired_in_gguf(key, shape.kv_heads, shape.head_size);
    }
    if (epsilon) query_.norm = Norm::rms(block.at({"attn_q_norm", "self_attn.q_norm"}), shape.head_size, *epsilon);
    if (options.shared) {
        for (const Weights& unused : {key, key_norm, value}) unused.ignore_all();
        // llama.cpp does not use them either, but insists that they are there.
        for (const Weights& unused : {key, value})
            unused.in_gguf("weight", zeros({int64_t{shape.kv_heads} * shape.head_size, shape.width}));
        if (epsilon) key_norm.in_gguf("weight", zeros({shape.head_size}));
        return;
    }
    Heads keys{{key, shape.width, shape.kv_heads * shape.head_size, options.qkv_bias}};
    Heads values{{value, shape.width, shape.kv_heads * shape.head_size, options.qkv_bias}};
    if (epsilon) keys.norm = Norm::rms(key_norm, shape.head_size, *epsilon);
    if (epsilon && options.normalizes_values) values.norm = Norm::gainless_rms(shape.head_size, *epsilon);
    key_ = keys;
    value_ = values;
}

Value SelfAttention::operator()(Value x, const Rope* rope) const {
    const auto turned = [rope](Value heads) { return rope != nullptr ? (*rope)(heads) : heads; };
    const Value q = turned(query_(x));
    if (key_ && value_) {
        const Value k = turned((*key_)(x));
        store(cache_, k, (*value_)(x));
    }
    return output_(attend(q, cache_, scale_));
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
            slides = type == "sliding_attention";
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
