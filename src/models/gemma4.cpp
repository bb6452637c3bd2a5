// Gemma 4's text models. Global layers have larger heads than sliding ones, and may use their keys as values. The small
// models keep Gemma 3n's shared caches and inputs for each layer, and one model has experts beside each dense layer.
#include <algorithm>
#include <cmath>

#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/gemma.h"

namespace quern::models {

namespace {

constexpr Mixture::Names kExpertNames{
    .router = {kUsualExperts.router.gguf, "router.proj.weight"},
    .gate = {kUsualExperts.gate.gguf, ""},
    .up = {kUsualExperts.up.gguf, ""},
    .down = {kUsualExperts.down.gguf, "experts.down_proj"},
    .gate_up = {{kUsualExperts.gate_up.name.gguf, "experts.gate_up_proj"}},
};

struct Settings {
    explicit Settings(const Config& config)
        : windows(read_listed_windows(config, 6)),
          first_shared(config.layers() - config.count(kSharedLayers, 0, config.layers())),
          input_width(config.count(kInputWidth, config.by_format(0, 256))),
          keys_are_values(config.get({"", "attention_k_eq_v"}, false)),
          hidden(config.layer_sizes(keys::kHidden)) {
        if (config.is_folder() && config.get({"", "use_double_wide_mlp"}, false)) {
            std::for_each(hidden.begin() + first_shared, hidden.end(), [](int& size) { size *= 2; });
            config.in_gguf(keys::kHidden.gguf, std::vector<int64_t>(hidden.begin(), hidden.end()));
        }
        if (config.get({"", "enable_moe_block"}, false) || config.get({"expert_count", ""}, 0) > 0)
            mixture = Mixture::Shape::read(config);
        read_shapes(config);
    }

    /// transformers 5 saves the global layers' sizes layer by layer.
    static int read_global_size(const Config& config, std::string_view key, std::string_view own_key, int layer,
                                int fallback) {
        return config.size(
            {"", fmt::format("{0}|per_layer_config.{1}.{2}|per_layer_config.{1:02}.{2}", key, layer, own_key)},
            fallback);
    }

    void read_shapes(const Config& config) {
        const int heads = config.size(keys::kHeads);
        const int width = config.size(keys::kWidth);
        const auto first_with = [&](int window) {
            return static_cast<int>(std::ranges::find(windows, window) - windows.begin());
        };
        const int first_global = first_with(0);
        sliding_head_size = config.size({"attention.key_length_swa", "head_dim"}, 256);
        std::vector<int> kv_heads = config.layer_sizes(keys::kKvHeads);
        if (config.is_gguf()) {
            global_head_size = config.size(keys::kHeadSize);
        } else {
            global_head_size = read_global_size(config, "global_head_dim", "head_dim", first_global, 512);
            for (int layer = 0; keys_are_values && layer < config.layers(); ++layer) {
                if (windows[layer] == 0)
                    kv_heads[layer] = read_global_size(config, "num_global_key_value_heads", "num_key_value_heads",
                                                       first_global, kv_heads[layer]);
            }
        }
        config.product(keys::kHeads, heads, std::max(sliding_head_size, global_head_size));
        for (int layer = 0; layer < config.layers(); ++layer) {
            if (heads % kv_heads[layer] != 0 || kv_heads[layer] != kv_heads[first_with(windows[layer])])
                config.refuse(
                    keys::kKvHeads,
                    "must divide the heads, and agree among layers of a kind; correct the file or fetch it again");
            shapes.push_back(
                {width, heads, kv_heads[layer], windows[layer] > 0 ? sliding_head_size : global_head_size});
        }
        for (const char* key : {"attention.key_length", "attention.value_length"})
            config.in_gguf(key, global_head_size);
        config.in_gguf("attention.value_length_swa", sliding_head_size);
        config.in_gguf(keys::kKvHeads.gguf, std::vector<int64_t>(kv_heads.begin(), kv_heads.end()));
    }

    std::vector<int> windows;
    int first_shared;
    int input_width;  // 0 if layers have no input of their own
    bool keys_are_values;
    std::vector<int> hidden;
    std::optional<Mixture::Shape> mixture;
    int sliding_head_size = 0;
    int global_head_size = 0;
    std::vector<AttentionShape> shapes;
};

/// The router has a norm of its own, and each expert a scale.
Value experts_branch(const Config& config, const Mixture::Shape& shape, const Weights& block, Value x) {
    Mixture mixture(block, kExpertNames, shape, read_gemma_activation(config));
    mixture.routing.scales = make_constant(
        block.vector({"ffn_down_exps.scale|ffn_gate_inp.per_expert_scale", "router.per_expert_scale"}, shape.experts));
    std::vector<float> gain = block.vector({"ffn_gate_inp.scale", "router.scale"}, shape.width);
    for (float& factor : gain) factor /= std::sqrt(static_cast<float>(shape.width));
    const Value weights = mixture.choose(Norm::rms(gain, read_rms_epsilon(config))(x));
    return mixture.routed(rms_norm(config, block.at({"pre_ffw_norm_2", "pre_feedforward_layernorm_2"}), x), weights);
}

Value feed_forward(const Config& config, const Settings& s, const Weights& block, int layer, Value x) {
    const auto norm = [&](Name name, Value input) { return rms_norm(config, block.at(name), input); };
    const GatedFeedForward dense(block, x.width(), s.hidden[layer], read_gemma_activation(config));
    Value y = dense(norm(kBeforeFeedForward, x));
    if (s.mixture) {
        y = norm({"post_ffw_norm_1", "post_feedforward_layernorm_1"}, y);
        y = y + norm({"post_ffw_norm_2", "post_feedforward_layernorm_2"}, experts_branch(config, *s.mixture, block, x));
    }
    return norm(kAfterFeedForward, y);
}

Value gated_own_input(const Config& config, const Weights& block, Value x, Value own_input) {
    const Linear gate(block.at({"inp_gate", "per_layer_input_gate"}), x.width(), own_input.width());
    const Linear projection(block.at({"proj", "per_layer_projection"}), own_input.width(), x.width());
    return rms_norm(config, block.at({"post_norm", "post_per_layer_input_norm"}),
                    projection(activate(read_gemma_activation(config), gate(x)) * own_input));
}

}  // namespace

Value gemma4(Graph& graph, const Config& config, const Weights& root) {
    if (constexpr Name kBothWays{"", "use_bidirectional_attention"}; config.find<std::string>(kBothWays) == "all")
        config.refuse(kBothWays, "marks an encoder, which is not supported; use a model that generates text");
    const Settings s(config);
    const Rope global_rope(graph, config, root, s.global_head_size,
                           {.default_base = 1e6, .layers = Rope::Layers::Global});
    const Rope sliding_rope(graph, config, root, s.sliding_head_size, {.layers = Rope::Layers::Sliding});
    SelfAttention::Options options = read_normed_attention(config);
    SharedCaches caches(config, s.first_shared);
    std::optional<Value> inputs;

    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        if (layer == 0 && s.input_width > 0)
            inputs = layer_inputs(config, root.at(kTextModel), x, s.input_width, config.count("vocab_size", 0));
        const int window = s.windows[layer];
        options.keys_are_values =
            (s.keys_are_values && window == 0) || (block.implies("attn_k.weight") && !block.has("attn_v.weight"));
        const SelfAttention attention = caches.attention(graph, block, layer, s.shapes[layer], window, options);

        x = x + rms_norm(config, block.at(kAfterAttention),
                         attention(attention_input(config, block, x), window > 0 ? &sliding_rope : &global_rope));
        x = x + feed_forward(config, s, block, layer, x);
        if (inputs) x = x + gated_own_input(config, block, x, slice(*inputs, layer * s.input_width, s.input_width));
        return with_layer_scale(config, block, x);
    };
    const Value logits =
        decoder_stack(graph, config, root, trace_block, {.embedding_scale = std::sqrt(config.size(keys::kWidth))});
    return capped(logits, read_cap(config, kFinalCap, 0));
}

}  // namespace quern::models
