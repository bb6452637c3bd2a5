#include "layers/latent_attention.h"

#include <cmath>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/keys.h"

namespace quern {

namespace {

/// The two inner norms do not take the model's.
constexpr float kEpsilon = 1e-6F;

constexpr Name kQueryRank{"attention.q_lora_rank", "q_lora_rank"};

/// Mainline GGUF gives the sizes of the cache under the usual keys, and those of a head under others.
int read_gguf_size(const Config& config, std::string_view usual) {
    const std::string own = std::string(usual) + "_mla";
    return config.size({config.has({own, ""}) ? own : usual, ""});
}

Tensor as_piece(Tensor matrix, std::string_view what, int head) {
    matrix.name += fmt::format(" ({})", what);
    matrix.part = head;
    return matrix;
}

}  // namespace

LatentShape LatentShape::read(const Config& config) {
    LatentShape shape;
    shape.width = config.size(keys::kWidth);
    shape.heads = config.size(keys::kHeads);
    shape.query_rank = config.count(kQueryRank, 0);
    shape.latent = config.size({"attention.kv_lora_rank", "kv_lora_rank"});
    constexpr Name kTurned{"rope.dimension_count", "qk_rope_head_dim"};
    shape.turned = config.size(kTurned);
    if (config.is_gguf()) {
        shape.plain = read_gguf_size(config, "attention.key_length") - shape.turned;
        shape.value = read_gguf_size(config, "attention.value_length");
        if (shape.plain < 1) config.refuse(kTurned, "is no less than a whole head; correct the file or fetch it again");
    } else {
        shape.plain = config.size({"", "qk_nope_head_dim"});
        shape.value = config.size({"", "v_head_dim"});
    }
    config.product(keys::kHeads, shape.heads, shape.plain + shape.turned + shape.value + shape.latent);
    config.in_gguf(keys::kKvHeads.gguf, 1);
    config.in_gguf("attention.key_length", shape.latent + shape.turned);
    config.in_gguf("attention.value_length", shape.latent);
    config.in_gguf("attention.key_length_mla", shape.plain + shape.turned);
    config.in_gguf("attention.value_length_mla", shape.value);
    return shape;
}

LatentAttention::LatentAttention(const Config& config, const Weights& block, const LatentShape& shape)
    : shape_(shape),
      bias_(read_attention_bias(config)),
      query_(
          block.at(shape.query_rank > 0 ? Name{"attn_q_b", "self_attn.q_b_proj"} : Name{"attn_q", "self_attn.q_proj"}),
          shape.query_rank > 0 ? shape.query_rank : shape.width, shape.heads * (shape.plain + shape.turned)),
      key_value_down_(block.at({"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"}), shape.width,
                      shape.latent + shape.turned, bias_),
      latent_norm_(Norm::rms(block.at({"attn_kv_a_norm", "self_attn.kv_a_layernorm"}), shape.latent, kEpsilon)),
      output_(block.at({"attn_output", "self_attn.o_proj"}), shape.heads * shape.value, shape.width, bias_),
      scale_(static_cast<float>(Rope::latent_sharpening(config) / std::sqrt(shape.plain + shape.turned))) {
    if (shape.query_rank > 0) {
        query_down_.emplace(block.at({"attn_q_a", "self_attn.q_a_proj"}), shape.width, shape.query_rank, bias_);
        query_norm_ = Norm::rms(block.at({"attn_q_a_norm", "self_attn.q_a_layernorm"}), shape.query_rank, kEpsilon);
    }
    read_head_matrices(block);
}

/// Mainline GGUF has them ready. Folders and older files have one matrix, with each head's keys above its values.
/// ik_llama.cpp's files have that one too, beside flat copies.
void LatentAttention::read_head_matrices(const Weights& block) {
    constexpr Name kBoth{"attn_kv_b.weight", "self_attn.kv_b_proj.weight"};
    constexpr Name kKeys{"attn_k_b.weight", ""};
    constexpr Name kValues{"attn_v_b.weight", ""};
    const auto [width, heads, query_rank, latent, plain, turned, value] = shape_;
    std::vector<Tensor> keys;
    std::vector<Tensor> values;
    if (block.has(kBoth) || !block.has(kKeys)) {
        const Tensor both = block.matrix(kBoth, heads * (plain + value), latent);
        for (int head = 0; head < heads; ++head) {
            const int64_t first = int64_t{head} * (plain + value);
            keys.push_back(as_piece(transposed(unquantized(some_rows(both, first, plain))), "keys", head));
            values.push_back(as_piece(some_rows(both, first + plain, value), "values", head));
        }
        for (const Name copy : {kKeys, kValues}) block.ignore(copy);
        block.in_gguf(kBoth.gguf, std::nullopt);
        block.in_gguf(kKeys.gguf, stacked(keys));
        block.in_gguf(kValues.gguf, stacked(values));
    } else {
        keys = block.matrices(kKeys, heads, latent, plain);
        values = block.matrices(kValues, heads, value, latent);
    }
    for (int head = 0; head < heads; ++head) {
        query_to_latent_.heads.push_back({make_matrix(keys[head]), nullptr});
        latent_to_value_.heads.push_back({make_matrix(values[head]), nullptr});
    }
}

Value LatentAttention::query_input(Value x) const {
    return query_down_ && query_norm_ ? (*query_norm_)((*query_down_)(x)) : x;
}

Value LatentAttention::operator()(Value x, Value query_input, const Rope& rope, std::optional<Value> positions,
                                  std::optional<Value> sharpness) const {
    const auto [width, heads, query_rank, latent, plain, turned, value] = shape_;
    const Cache cache = declare_cache(*x.graph, {.heads = 1, .head_size = latent + turned, .latent = latent});
    const Value down = key_value_down_(x);
    const Value normed = latent_norm_(slice(down, 0, latent));
    store_latent(cache, join({normed, rope(slice(down, latent, turned))}));

    Value q = query_(query_input);
    if (sharpness) q = q * spread(*sharpness, q.width());
    const Value q_turned = rope(slice_heads(q, plain + turned, plain, turned));
    const Value q_latent = project_heads(slice_heads(q, plain + turned, 0, plain), query_to_latent_);
    const Value attended = attend_latent(interleave({q_latent, q_turned}, latent), cache, scale_, positions);
    return output_(project_heads(attended, latent_to_value_));
}

}  // namespace quern
