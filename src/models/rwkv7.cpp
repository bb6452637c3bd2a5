// RWKV-7 (Goose), a generalised delta rule. A head's state S decays by w. At the in-context learning rate a, it also
// forgets what it holds along the removal key kappa, a unit vector, and learns the replacement key k:
//
//     S = S (diag(w) - kappa (a kappa)^T) + v k^T        y = S r
//
// ARWKV-7 puts this time mix in the place of Qwen2's attention.
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/rwkv.h"

namespace quern::models {

namespace {

/// A projection through a narrow middle, with an activation there that the caller applies.
struct LowRank {
    Linear down;
    Linear up;
    int rank;
};

class TimeMix {
public:
    TimeMix(const Config& config, int head_size)
        : config_(config), width_(config.size(keys::kWidth)), head_size_(head_size) {}

    /// Layers must come in order, since the later ones blend in the first one's values.
    Value operator()(const Weights& block, Value x) {
        const Weights weights = block.at({"", "attn|attention|self_attn.time_mixer"});
        const auto linear = [&](Name name) { return Linear(weights.at(name), width_, width_); };
        const auto vector = [&](Name name) { return make_constant(weights.vector(name, width_)); };
        const bool gated =
            has_part({"", "wkv_has_gate"}, weights.has({"time_mix_g1.weight", "g1|g_lora.lora.0.weight"}));

        const std::vector<Value> shifted = shift(weights, x, gated ? "rwkvag" : "rwkva");
        const auto [x_r, x_w, x_k, x_v, x_a] = std::tuple(shifted[0], shifted[1], shifted[2], shifted[3], shifted[4]);

        const LowRank decay =
            low_rank(weights, 'w', {"attention.decay_lora_rank", "decay_low_rank_dim|lora_rank_decay"}, 64);
        const LowRank rate = low_rank(weights, 'a', {"attention.iclr_lora_rank", "a_low_rank_dim|lora_rank_iclr"}, 64);
        const Value r = linear({"time_mix_receptance", "r_proj|receptance"})(x_r);
        const Value w = exp(sigmoid(decay.up(tanh(decay.down(x_w)))) * -std::exp(-0.5));
        const Value a = sigmoid(rate.up(rate.down(x_a)));
        const Value v = blend_with_first(weights, linear({"time_mix_value", "v_proj|value"})(x_v), x_v, rate.rank);
        const Value raw_k = linear({"time_mix_key", "k_proj|key"})(x_k);

        const Value raw_kappa = raw_k * vector({"time_mix_k_k.weight", "k_k"});
        const Value kappa = raw_kappa / max(sqrt(sum(square(raw_kappa), head_size_)), 1e-12);
        const Value k = raw_k * ((a - 1.0) * vector({"time_mix_k_a.weight", "k_a"}) + 1.0);
        Value y = recur(
            {.head_size = head_size_, .query = r, .decay = w, .key = k, .value = v, .removal = {{-kappa, kappa * a}}});

        const Weights norm = weights.at({"time_mix_ln", "g_norm|ln_x"});
        if (has_part({"", "wkv_has_group_norm"}, norm.has("weight"))) y = group_norm(config_, norm, y, head_size_);
        y = y + v * sum(r * k * read_bonus(weights), head_size_);
        if (gated) {
            const LowRank gate =
                low_rank(weights, 'g', {"attention.gate_lora_rank", "gate_low_rank_dim|lora_rank_gate"}, 128);
            y = y * gate.up(sigmoid(gate.down(shifted[5])));
        }
        return linear({"time_mix_output", "o_proj|output"})(y);
    }

private:
    /// GGUF says so by its tensors, and a folder by its config.
    bool has_part(Name key, bool in_file) const { return config_.get(key, config_.by_format(in_file, true)); }

    /// What a token's own key counts for. A folder has a row for each head.
    Constant read_bonus(const Weights& weights) const {
        constexpr Name kBonus{"time_mix_r_k.weight", "r_k"};
        Constant bonus = make_constant(
            weights.values(kBonus, config_.by_format(Shape{width_}, Shape{width_ / head_size_, head_size_})));
        weights.in_gguf(kBonus.gguf, Tensor::of_floats({width_}, *bonus));
        return bonus;
    }

    /// For each letter, x moved towards the previous token's by its own share in each feature.
    std::vector<Value> shift(const Weights& weights, Value x, std::string_view letters) const {
        constexpr Name kStacked{kStackedShares, "x_x"};
        std::vector<float> shares;
        if (config_.is_gguf() || weights.has(kStacked)) {
            shares = weights.values(kStacked, {std::ssize(letters), width_});
        } else {
            for (const char letter : letters)
                std::ranges::copy(weights.vector({"", fmt::format("x_{}", letter)}, width_),
                                  std::back_inserter(shares));
        }
        stack_shares_in_gguf(weights, shares, width_);
        weights.ignore("x_g");  // a folder has it even with no gate
        const Value towards_previous = previous(x) - x;
        std::vector<Value> shifted;
        for (auto share = shares.begin(); share != shares.end(); share += width_)
            shifted.push_back(x + towards_previous * make_constant({share, share + width_}));
        return shifted;
    }

    /// Parts 1 and 2 are the matrices, and part 0 is the bias, which the gate lacks.
    static std::pair<std::string, std::string> low_rank_names(char letter, int part) {
        constexpr std::array kInLibrary{"2.bias", "0.weight", "2.weight"};
        return {fmt::format("time_mix_{}{}.weight", letter, part),
                fmt::format("{0}_lora.lora.{1}|{0}{2}", letter, kInLibrary[part], part)};
    }

    LowRank low_rank(const Weights& weights, char letter, Name rank_key, int usual_rank) const {
        const std::array names{low_rank_names(letter, 0), low_rank_names(letter, 1), low_rank_names(letter, 2)};
        const auto part = [&](int index) { return Name(names[index].first, names[index].second); };
        // Folders that keep these as bare parameters have them as {inputs, outputs}.
        const bool is_bare = weights.has(fmt::format("{}1", letter).c_str());
        const auto stored = is_bare ? Weights::InFolder::Transposed : Weights::InFolder::AsIs;
        const int rank = config_.size(rank_key, weights.rows(part(1), stored).value_or(usual_rank));
        return {Linear(weights.matrix(part(1), rank, width_, stored)),
                Linear(weights.matrix(part(2), width_, rank, stored),
                       letter == 'g' ? nullptr : make_constant(weights.vector(part(0), width_))),
                rank};
    }

    Value blend_with_first(const Weights& weights, Value v, Value x_v, int rate_rank) {
        if (first_values_) {
            const LowRank share =
                low_rank(weights, 'v',
                         {"attention.value_residual_mix_lora_rank", "v_low_rank_dim|lora_rank_value_residual_mix"}, 32);
            return v + sigmoid(share.up(share.down(x_v))) * (*first_values_ - v);
        }
        // The first layer has no use for these. llama.cpp insists on them, in the rate's shapes.
        const std::array shapes{Shape{width_}, Shape{rate_rank, width_}, Shape{width_, rate_rank}};
        for (int part = 0; part < 3; ++part) {
            const auto [gguf, hf] = low_rank_names('v', part);
            weights.ignore({gguf, hf});
            weights.in_gguf(gguf, zeros(shapes[part]));
        }
        first_values_ = v;
        return v;
    }

    Config config_;
    int width_;
    int head_size_;
    std::optional<Value> first_values_;
};

}  // namespace

Value rwkv7(Graph& graph, const Config& config, const Weights& root) {
    config.require<std::string>({"", "hidden_act"}, "sqrelu");
    config.require({"", "norm_first"}, true);
    config.require({"", "norm_bias"}, true);
    const int heads = config.get({"", "num_heads"}, 0);
    TimeMix time_mix(config, read_rwkv_head_size(config, heads > 0 ? config.size(keys::kWidth) / heads : 64));
    return rwkv_stack(
        graph, config, root, [&](const Weights& block, int /*layer*/, Value x) { return time_mix(block, x); },
        [&](const Weights& block, int /*layer*/, Value x) {
            return channel_mix(config, block, x, previous(x) - x, 4 * x.width());
        });
}

Value arwkv7(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "wkv_version"}, 7);
    config.require({"", "wkv_use_vfirst"}, true);
    std::vector<int64_t> every_layer(config.layers());
    std::iota(every_layer.begin(), every_layer.end(), 0);
    if (constexpr Name kLayers{"", "wkv_layers"}; config.get(kLayers, every_layer) != every_layer)
        config.refuse(kLayers, "leaves some layers with attention, which is not supported; use another model");
    TimeMix time_mix(config, read_rwkv_head_size(config, 64));
    return qwen2_stack(graph, config, root,
                       [&](const Weights& block, int /*layer*/, Value x) { return time_mix(block, x); });
}

}  // namespace quern::models
