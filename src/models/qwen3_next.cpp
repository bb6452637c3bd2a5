// Qwen3-Next and Qwen3.5. Every fourth layer has gated attention. The others are gated delta nets, in which each value
// head has a matrix S that fades, and is corrected towards giving each token's value for its key:
//
//     S = decay S        S += beta (v - S k) k^T        y = S q
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "checkpoint/made_rows.h"
#include "layers/attention.h"
#include "layers/convolution.h"
#include "layers/keys.h"
#include "models/families.h"
#include "models/qwen.h"
#include "models/stack.h"

namespace quern::models {

namespace {

/// Qwen3-Next packs its projections by key head. Qwen3.5 keeps them apart.
enum class Packing { ByKeyHead, Apart };

class DeltaNet {
public:
    DeltaNet(const Config& config, Packing packing)
        : config_(config),
          packing_(packing),
          head_size_(config.size({"ssm.state_size", "linear_key_head_dim"}, 128)),
          key_heads_(config.size({"ssm.group_count", "linear_num_key_heads"}, 16)),
          value_heads_(config.size(kValueHeads, 32)),
          values_per_key_(value_heads_ / key_heads_),
          key_width_(config.product(kValueHeads, key_heads_, head_size_)),
          value_width_(config.product(kValueHeads, value_heads_, head_size_)) {
        if (value_heads_ % key_heads_ != 0)
            config.refuse(kValueHeads, "is no multiple of the key heads; correct the file or fetch it again");
        config.require({"", "linear_value_head_dim"}, head_size_);
        config.require({"ssm.inner_size", ""}, value_width_);
        config.in_gguf("ssm.inner_size", value_width_);
    }

    Value operator()(const Weights& block, Value x) const {
        const Weights net = block.at({"", "linear_attn"});
        if (packing_ == Packing::Apart) declare_tiling(net);
        const auto [mixed, z] = project_inputs(net, x);
        const auto [beta, alpha] = project_gates(net, x);
        const Value qkv =
            silu(causal_convolution(net.at(kConvolution), read_taps(config_, "linear_conv_kernel_dim"), mixed));
        const Value q = for_value_heads(with_length(slice(qkv, 0, key_width_), 1 / std::sqrt(head_size_)));
        const Value k = for_value_heads(with_length(slice(qkv, key_width_, key_width_), 1));

        const Constant step_bias = make_constant(net.vector({"ssm_dt.bias|ssm_dt", "dt_bias"}, value_heads_));
        const Value decay = spread(exp(softplus(alpha + step_bias) * read_rates(net)), head_size_);
        const Value beta_k = k * spread(sigmoid(beta), head_size_);
        const Value v = slice(qkv, 2 * key_width_, value_width_);
        const Value y = recur({.head_size = head_size_,
                               .query = q,
                               .decay = decay,
                               .key = beta_k,
                               .value = v,
                               .removal = {{-(k * decay), beta_k}}});

        const Norm norm = Norm::rms(net.at({"ssm_norm", "norm"}), head_size_, read_rms_epsilon(config_));
        const Value normed = norm(y);
        return Linear(net.at(kOutput), value_width_, x.width())(silu(z) * normed);
    }

private:
    using Pair = std::array<Value, 2>;

    static constexpr Name kValueHeads{"ssm.time_step_rank", "linear_num_value_heads"};
    static constexpr Name kInputs{"attn_qkv", "in_proj_qkv"};
    static constexpr Name kGate{"attn_gate", "in_proj_z"};
    static constexpr Name kBeta{"ssm_beta", "in_proj_b"};
    static constexpr Name kAlpha{"ssm_alpha", "in_proj_a"};
    static constexpr Name kConvolution{"ssm_conv1d", "conv1d"};
    static constexpr Name kOutput{"ssm_out", "out_proj"};

    /// All queries, keys and values, and then the gate of the result.
    Pair project_inputs(const Weights& net, Value x) const {
        const Weights packed = net.at({"ssm_in", "in_proj_qkvz"});
        if (packing_ == Packing::Apart || (config_.is_gguf() && !packed.has("weight")))
            return {Linear(net.at(kInputs), x.width(), 2 * key_width_ + value_width_)(x),
                    Linear(net.at(kGate), x.width(), value_width_)(x)};

        // For each key head: its query, its key, its values, and their gates.
        const int period = 2 + 2 * values_per_key_;
        const auto heads_at = [&](int first, int count) {
            std::vector<int> heads(static_cast<size_t>(key_heads_) * count);
            for (int i = 0; i < std::ssize(heads); ++i) heads[i] = i / count * period + first + i % count;
            return heads;
        };
        std::vector<int> inputs = heads_at(0, 1);
        for (const std::vector<int>& more : {heads_at(1, 1), heads_at(2, values_per_key_)})
            inputs.insert(inputs.end(), more.begin(), more.end());
        const std::vector<int> gates = heads_at(2 + values_per_key_, values_per_key_);
        const Tensor matrix = packed.matrix("weight", 2 * (key_width_ + value_width_), x.width());
        packed.in_gguf("weight", std::nullopt);
        net.at(kInputs).in_gguf("weight", reordered(matrix, features_of(inputs, head_size_)));
        net.at(kGate).in_gguf("weight", reordered(matrix, features_of(gates, head_size_)));
        const Value all = Linear(matrix)(x);
        return {pick(all, head_size_, inputs), pick(all, head_size_, gates)};
    }

    /// Beta and the step size, before their functions.
    Pair project_gates(const Weights& net, Value x) const {
        if (packing_ == Packing::Apart)
            return {Linear(net.at(kBeta), x.width(), value_heads_)(x),
                    Linear(net.at(kAlpha), x.width(), value_heads_)(x)};
        const Value both = Linear(net.at({"ssm_ba", "in_proj_ba"}), x.width(), 2 * value_heads_)(x);
        return {slice_heads(both, 2 * values_per_key_, 0, values_per_key_),
                slice_heads(both, 2 * values_per_key_, values_per_key_, values_per_key_)};
    }

    Constant read_rates(const Weights& net) const {
        std::vector<float> rates =
            net.converted({"ssm_a", "A_log"}, {value_heads_}, [](float log) { return -std::exp(log); });
        if (packing_ == Packing::Apart)
            net.in_gguf("ssm_a", GgufChange{tiled_order(1)}.applied_to(Tensor::of_floats({value_heads_}, rates)));
        return make_constant(std::move(rates));
    }

    /// Scales each head to that length.
    Value with_length(Value heads, double length) const {
        constexpr float kEpsilon = 1e-6F;  // on the sum of squares
        return Norm::rms(std::vector(head_size_, static_cast<float>(length / std::sqrt(head_size_))),
                         kEpsilon / static_cast<float>(head_size_))(heads);
    }

    /// Adjacent value heads share a key head, except in Qwen3.5's GGUF files, where they take turns.
    Value for_value_heads(Value keys) const {
        if (values_per_key_ == 1) return keys;
        const bool is_tiled =
            packing_ == Packing::Apart && config_.get({"ssm.v_head_reordered", ""}, config_.is_gguf());
        std::vector<int> heads(value_heads_);
        for (int head = 0; head < value_heads_; ++head)
            heads[head] = is_tiled ? head % key_heads_ : head / values_per_key_;
        return pick(keys, head_size_, heads);
    }

    void declare_tiling(const Weights& net) const {
        std::vector<int> inputs(2 * static_cast<size_t>(key_width_));
        std::iota(inputs.begin(), inputs.end(), 0);
        for (const int feature : tiled_order(head_size_)) inputs.push_back(2 * key_width_ + feature);
        for (const Name name : {kInputs, kConvolution}) net.at(name).changed_in_gguf({inputs});
        for (const Name name : {kBeta, kAlpha, Name{"ssm_dt", ""}}) net.at(name).changed_in_gguf({tiled_order(1)});
        net.at(kGate).changed_in_gguf({tiled_order(head_size_)});
        if (values_per_key_ > 1) net.at(kOutput).changed_in_gguf({.column_order = tiled_order(head_size_)});
    }

    /// For value heads of `size` features, the folder's feature at each of GGUF's places.
    std::vector<int> tiled_order(int size) const {
        std::vector<int> heads(value_heads_);
        for (int head = 0; head < value_heads_; ++head)
            heads[head] = head % key_heads_ * values_per_key_ + head / key_heads_;
        return features_of(heads, size);
    }

    static std::vector<int> features_of(const std::vector<int>& heads, int size) {
        std::vector<int> features(heads.size() * size);
        for (int i = 0; i < std::ssize(features); ++i) features[i] = heads[i / size] * size + i % size;
        return features;
    }

    const Config& config_;
    Packing packing_;
    int head_size_;
    int key_heads_;
    int value_heads_;
    int values_per_key_;  // in heads
    int key_width_;
    int value_width_;
};

bool attends(const Config& config, int layer) {
    constexpr Name kKinds{"", "layer_types"};
    const int interval = config.size("full_attention_interval", 4);
    if (layer == main_layers(config)) return true;  // the one that predicts
    if (!config.has(kKinds)) return (layer + 1) % interval == 0;
    config.require_layer_count(kKinds, config.strings(kKinds).size() + config.layers() - main_layers(config));
    const std::string& kind = config.strings(kKinds)[layer];
    if (kind != "full_attention" && kind != "linear_attention")
        config.refuse(kKinds, fmt::format("has {}, which is not supported; use another model", quote(kind)));
    return kind == "full_attention";
}

Value hybrid_decoder(Graph& graph, const Config& config, const Weights& root, Packing packing,
                     const std::optional<Mixture::Shape>& mixture) {
    root.at("mtp").ignore_all();
    const AttentionShape shape = AttentionShape::read(config, 256);
    constexpr Norm::Gain kGain = Norm::Gain::LessOne;
    SelfAttention::Options options;
    options.qkv_bias = options.output_bias = read_attention_bias(config);
    options.head_norm_epsilon = read_rms_epsilon(config);
    options.gain = kGain;
    options.is_gated = true;
    const Rope rope(graph, config, root, shape.head_size, {.default_share = 0.25});
    const DeltaNet delta_net(config, packing);

    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        Value input = rms_norm(config, block.at(kAttentionNorm), x, kGain);
        x = x + (attends(config, layer) ? SelfAttention(graph, block, shape, 0, options)(input, &rope)
                                        : delta_net(block, input));
        input = rms_norm(config, block.at({"post_attention_norm", kFeedForwardNorm.hf}), x, kGain);
        return x + (mixture ? qwen_feed_forward(config, *mixture, block, layer, input)
                            : dense_feed_forward(config, block, input));
    };
    return decoder_stack(graph, config, root, trace_block, {.gain = kGain, .predictor = PredictorPlace::Apart});
}

Mixture::Shape read_mixture(const Config& config) {
    return with_shared_expert(config, read_qwen_mixture(config, {.in_gguf = true, .in_folder = true}));
}

/// Qwen3.5 has three positions for a token, which for text are all alike. llama.cpp still wants to know their shares.
void declare_rope_sections(const Config& config) {
    std::vector<int64_t> sections =
        config.get({"", "rope_parameters.mrope_section|rope_scaling.mrope_section"}, std::vector<int64_t>{11, 11, 10});
    sections.resize(4);
    config.in_gguf("rope.dimension_sections", sections);
}

}  // namespace

Value qwen3_next(Graph& graph, const Config& config, const Weights& root) {
    return hybrid_decoder(graph, config, root, Packing::ByKeyHead, read_mixture(config));
}

Value qwen3_5(Graph& graph, const Config& config, const Weights& root) {
    declare_rope_sections(config);
    return hybrid_decoder(graph, config, root, Packing::Apart, {});
}

Value qwen3_5_moe(Graph& graph, const Config& config, const Weights& root) {
    declare_rope_sections(config);
    return hybrid_decoder(graph, config, root, Packing::Apart, read_mixture(config));
}

}  // namespace quern::models
