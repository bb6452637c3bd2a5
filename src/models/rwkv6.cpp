// RWKV-6 (Finch). The tokens decide how far each input of the time mix moves towards the previous token, and how much
// of a head's state S is kept, w. A token's own key and value count with a learned bonus u, and not through the state:
//
//     y = (S + v (u k)^T) r        S = S diag(w) + v k^T
//
// QRWKV6 (rwkv6qwen2) puts such a time mix in the place of Qwen2's attention. It has grouped keys and values, no bonus
// and no group norm, and writes 1 - w of each key.
#include <map>

#include "base/error.h"
#include "layers/attention.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/rwkv.h"

namespace quern::models {

namespace {

constexpr auto kTransposed = Weights::InFolder::Transposed;

/// The published models have one of two ranks, by their width, and seldom say which.
int usual_rank(int width) { return width >= 4096 ? 64 : 32; }

/// The time mix's inputs, in GGUF's order.
constexpr std::string_view kLetters = "wkvrg";
constexpr int kInputs = kLetters.size();

/// How far each input moves towards the previous token, before the part that depends on the tokens. [letter, width]
std::vector<float> read_shares(const Weights& weights, int width) {
    if (constexpr Name kStacked{kStackedShares, ""}; weights.has(kStacked))
        return weights.values(kStacked, {kInputs, width});
    std::vector<float> shares;
    for (const char letter : kLetters) {
        const std::string older_name = fmt::format("time_mix_lerp_{}.weight", letter);
        std::ranges::copy(weights.vector({older_name, fmt::format("time_maa_{}", letter)}, width),
                          std::back_inserter(shares));
        weights.in_gguf(older_name, std::nullopt);
    }
    stack_shares_in_gguf(weights, shares, width);
    return shares;
}

/// For a tensor that has `rows` for each letter of `folder_order`.
GgufChange in_gguf_order(std::string_view folder_order, int rows) {
    if (folder_order == kLetters) return {};
    std::vector<int> order(static_cast<size_t>(kInputs) * rows);
    for (int row = 0; row < kInputs * rows; ++row)
        order[row] = static_cast<int>(folder_order.find(kLetters[row / rows])) * rows + row % rows;
    return {order};
}

/// The inputs by letter. Each is x moved towards the previous token's, by a share that depends on both (a
/// data-dependent lerp).
/// `folder_order` is that of the letters' low-rank matrices there.
std::map<char, Value> ddlerp(const Config& config, const Weights& weights, Value x, std::string_view folder_order) {
    constexpr Name kDown{"time_mix_w1.weight", "time_maa_w1"};
    const int width = x.width();
    const int rank = config.size({"time_mix_extra_dim", "lora_rank_tokenshift"},
                                 weights.rows(kDown, kTransposed).value_or(kInputs * usual_rank(width)) / kInputs);
    const Linear down(weights.matrix(kDown, kInputs * rank, width, kTransposed));
    const std::vector<Tensor> ups =
        weights.matrices({"time_mix_w2.weight", "time_maa_w2"}, kInputs, width, rank, kTransposed);
    weights.at("time_mix_w1").changed_in_gguf(in_gguf_order(folder_order, rank));
    weights.at("time_mix_w2").changed_in_gguf(in_gguf_order(folder_order, width));
    const Constant first_share = make_constant(weights.vector({"time_mix_lerp_x.weight", "time_maa_x"}, width));
    const std::vector<float> shares = read_shares(weights, width);

    const Value towards_previous = previous(x) - x;
    const Value narrow = tanh(down(x + towards_previous * first_share));
    std::map<char, Value> shifted;
    for (int i = 0; i < kInputs; ++i) {
        const char letter = config.by_format(kLetters, folder_order)[i];
        const float* share = &shares[kLetters.find(letter) * width];
        const Linear up(ups[i], make_constant({share, share + width}));
        shifted[letter] = x + up(slice(narrow, i * rank, rank)) * towards_previous;
    }
    return shifted;
}

/// The logarithm of the decay.
Value log_decay(const Config& config, const Weights& weights, Value x_w) {
    constexpr Name kDown{"time_mix_decay_w1.weight", "time_decay_w1"};
    const int width = x_w.width();
    const int rank = config.size({"time_decay_extra_dim", "lora_rank_decay"},
                                 weights.rows(kDown, kTransposed).value_or(2 * usual_rank(width)));
    const Linear down(weights.matrix(kDown, rank, width, kTransposed));
    const Linear up(weights.matrix({"time_mix_decay_w2.weight", "time_decay_w2"}, width, rank, kTransposed),
                    make_constant(weights.vector({"time_mix_decay.weight", "time_decay"}, width)));
    return -exp(up(tanh(down(x_w))));
}

Value time_mix(const Config& config, const Weights& block, Value x) {
    const Weights weights = block.at({"", "attention"});
    const int width = x.width();
    const int head_size = read_rwkv_head_size(config, 64);
    const auto linear = [&](Name name) { return Linear(weights.at(name), width, width); };
    const Constant u =
        make_constant(weights.values({"time_mix_first.weight", "time_faaaa"}, {width / head_size, head_size}));

    const std::map<char, Value> shifted = ddlerp(config, weights, x, kLetters);
    const Value r = linear({"time_mix_receptance", "receptance"})(shifted.at('r'));
    const Value k = linear({"time_mix_key", "key"})(shifted.at('k'));
    const Value v = linear({"time_mix_value", "value"})(shifted.at('v'));
    const Value g = silu(linear({"time_mix_gate", "gate"})(shifted.at('g')));
    const Value w = exp(log_decay(config, weights, shifted.at('w')));

    const Value past = recur(
        {.head_size = head_size, .query = r, .decay = w, .key = k, .value = v, .read = op::Recur::Read::BeforeUpdate});
    const Value y = past + v * sum(r * k * u, head_size);
    const Value normed = group_norm(config, weights.at({"time_mix_ln", "ln_x"}), y, head_size);
    return linear({"time_mix_output", "output"})(normed * g);
}

Value gated_channel_mix(const Config& config, const Weights& block, Value x) {
    const Weights weights = channel_weights(block);
    const Linear receptance(weights.at({"channel_mix_receptance", "receptance"}), x.width(), x.width());
    const Constant share = make_constant(weights.vector({"channel_mix_lerp_r.weight", "time_maa_r"}, x.width()));
    const Value towards_previous = previous(x) - x;
    const Value gate = sigmoid(receptance(x + towards_previous * share));
    const int usual_hidden = x.width() * 7 / 2 / 32 * 32;  // 3.5 times as wide, rounded down
    return channel_mix(config, block, x, towards_previous, usual_hidden) * gate;
}

AttentionShape read_grouped_heads(const Config& config) {
    const int width = config.size(keys::kWidth);
    const int head_size = read_rwkv_head_size(config, width / config.size({"", keys::kHeads.hf}, 1));
    const int heads = width / head_size;
    const int kv_heads = config.size(keys::kKvHeads, heads);
    if (heads % kv_heads != 0) {
        config.refuse(keys::kKvHeads,
                      fmt::format("does not divide the {} heads; correct the file or fetch it again", heads));
    }
    return {width, heads, kv_heads, head_size};
}

Value grouped_time_mix(const Config& config, const Weights& block, AttentionShape shape, Value x) {
    constexpr double kLowestLogDecay = -5;
    const Weights weights = block.at({"", "self_attn"});
    const auto bias = read_attention_bias(config, /*usual_in_folder=*/true);
    const auto grouped = [&](Name name, Value input) {
        const Linear linear(weights.at(name), shape.width, shape.kv_heads * shape.head_size, bias);
        return repeat(linear(input), shape.head_size, shape.heads / shape.kv_heads);
    };
    const Linear receptance(weights.at({"time_mix_receptance", "q_proj"}), shape.width, shape.width, bias);
    const Linear gate(weights.at({"time_mix_gate", "gate"}), shape.width, shape.width);
    const Linear output(weights.at({"time_mix_output", "o_proj"}), shape.width, shape.width,
                        bias_if(config.get({"", "attention_output_bias"}, false)));

    const std::map<char, Value> shifted = ddlerp(config, weights, x, "rkvwg");
    const Value r = receptance(shifted.at('r')) * shape.scale();
    const Value w = exp(max(log_decay(config, weights, shifted.at('w')), kLowestLogDecay));
    const Value v = grouped({"time_mix_value", "v_proj"}, shifted.at('v'));
    const Value raw_k = grouped({"time_mix_key", "k_proj"}, shifted.at('k'));
    const Value y =
        recur({.head_size = shape.head_size, .query = r, .decay = w, .key = raw_k * (-w + 1.0), .value = v});
    return output(sigmoid(gate(shifted.at('g'))) * y);
}

}  // namespace

Value rwkv6(Graph& graph, const Config& config, const Weights& root) {
    return rwkv_stack(
        graph, config, root, [&](const Weights& block, int /*layer*/, Value x) { return time_mix(config, block, x); },
        [&](const Weights& block, int /*layer*/, Value x) { return gated_channel_mix(config, block, x); },
        config.count({"rescale_every_n_layers", "rescale_every"}, 0));
}

Value rwkv6qwen2(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "use_rope"}, false);
    config.require({"", "groupnorm_att"}, false);
    config.require({"", "gate_rank_type"}, 1);
    config.require({"", "use_tokenshift"}, true);
    config.require({"", "balance_state"}, true);
    const AttentionShape shape = read_grouped_heads(config);
    return qwen2_stack(graph, config, root, [&](const Weights& block, int /*layer*/, Value x) {
        return grouped_time_mix(config, block, shape, x);
    });
}

}  // namespace quern::models
