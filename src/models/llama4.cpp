// Llama 4's text model. Three layers in four attend within fixed chunks. The fourth sees everything and has no position
// embedding, so its queries sharpen with distance instead. A token has one expert, whose input its gate scales.
#include <algorithm>

#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

constexpr int kUsualChunk = 8192;

constexpr GatedFeedForward::Names kDenseNames{
    {"ffn_gate", "feed_forward.gate_proj"}, {"ffn_up", "feed_forward.up_proj"}, {"ffn_down", "feed_forward.down_proj"}};

Mixture::Names expert_names(const Weights& block) {
    constexpr std::string_view kJoined = "feed_forward.experts.gate_up_proj";
    return {.router = {kUsualExperts.router.gguf, "feed_forward.router.weight"},
            .gate = {kUsualExperts.gate.gguf, "feed_forward.experts.#.gate_proj.weight"},
            .up = {kUsualExperts.up.gguf, "feed_forward.experts.#.up_proj.weight"},
            .down = {kUsualExperts.down.gguf, "feed_forward.experts.#.down_proj.weight|feed_forward.experts.down_proj"},
            .gate_up = {{kUsualExperts.gate_up.name.gguf, kJoined}, Weights::InFolder::Transposed},
            .down_stored = block.has({"", kJoined}) ? Weights::InFolder::Transposed : Weights::InFolder::AsIs,
            .shared = {{"ffn_gate_shexp", "feed_forward.shared_expert.gate_proj"},
                       {"ffn_up_shexp", "feed_forward.shared_expert.up_proj"},
                       {"ffn_down_shexp", "feed_forward.shared_expert.down_proj"}}};
}

Value mixture_of_one(const Config& config, const Weights& block, Value x) {
    config.require({"expert_used_count", "num_experts_per_tok"}, 1);
    const int hidden = config.size({"expert_feed_forward_length", "intermediate_size"});
    const int experts = config.size({"expert_count", "num_local_experts"}, {}, op::Route::kMostExperts);
    const Mixture::Shape shape{
        .width = x.width(), .hidden = hidden, .experts = experts, .routing = {1}, .shared_hidden = hidden};
    const Mixture mixture(block, expert_names(block), shape, read_hidden_activation(config));

    const Value logits = project(x, mixture.router);
    const Value is_chosen = route(logits, mixture.routing);
    const Value gate = sigmoid(slice(sum(logits * is_chosen, experts), 0, 1));
    const Value routed = mixture.routed(x * spread(gate, x.width()), is_chosen);
    return mixture.shared ? routed + (*mixture.shared)(x) : routed;
}

Value feed_forward(const Config& config, const Weights& block, int layer, Value x) {
    const int hidden = config.size({keys::kHidden.gguf, "intermediate_size_mlp"});
    const int step = config.count("interleave_moe_layer_step", 1);
    const auto listed = config.find<std::vector<int64_t>>({"", "moe_layers"});
    if (listed ? std::ranges::count(*listed, layer) > 0 : step > 0 && (layer + 1) % step == 0)
        return mixture_of_one(config, block, x);
    return GatedFeedForward(block, x.width(), hidden, read_hidden_activation(config), Linear::Bias::IfImplied,
                            kDenseNames)(x);
}

/// GGUF stores none of this, but for a window of 0 if there are no chunks.
LlamaVariant read_attention(const Config& config) {
    constexpr Name kChunk{"", "attention_chunk_size"};
    constexpr Name kUsesRope{"", "no_rope_layers"};  // despite its name, 1 means that the layer has RoPE
    const bool has_chunks = config.get({keys::kWindow.gguf, ""}, 1) != 0;
    const auto uses_rope = config.get(kUsesRope, std::vector<int64_t>());
    if (!uses_rope.empty()) config.require_layer_count(kUsesRope, uses_rope.size());
    const int interval = config.size({"", "no_rope_layer_interval"}, 4);

    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, config.by_format<std::optional<int>>({}, 128));
    variant.attention.qkv_bias = variant.attention.output_bias = read_attention_bias(config);
    variant.attention.is_chunked = true;
    variant.rope = {RopePairing::Adjacent, config.by_format(1e4, 5e5)};
    for (int layer = 0; layer < config.layers(); ++layer) {
        if (uses_rope.empty() ? has_chunks && (layer + 1) % interval == 0 : uses_rope[layer] == 0)
            variant.layers_without_rope.insert(layer);
    }
    variant.windows =
        read_layer_windows(config, has_chunks && !config.is_null(kChunk) ? config.size(kChunk, kUsualChunk) : 0,
                           [&](int layer) { return !variant.layers_without_rope.contains(layer); });
    return variant;
}

}  // namespace

Value llama4(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant local = read_attention(config);
    local.feed_forward = [&](const Weights& block, int layer, Value x) {
        return feed_forward(config, block, layer, x);
    };
    LlamaVariant global = local;
    constexpr int kMaverickExperts = 128;
    if (config.folder_switch("use_qk_norm", config.get({"expert_count", ""}, 0) != kMaverickExperts, true)) {
        // The reference has this norm after the rotation, which keeps lengths.
        local.attention.head_norm_epsilon = read_rms_epsilon(config);
        local.attention.norms = SelfAttention::Options::Norms::EachHeadWithoutGain;
    }
    if (config.get({"", "attn_temperature_tuning"}, true)) {
        const auto growth = static_cast<float>(config.get({"", "attn_scale"}, 0.1));
        const int period = config.size({"", "floor_scale"}, kUsualChunk);
        global.attention.sharpness = sharpness(graph, {.growth = growth, .period = period, .offset = 1});
    }
    const Rope rope(graph, config, root, local.shape.head_size, local.rope);

    return decoder_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        return llama_block(config, block, local.layers_without_rope.contains(layer) ? global : local, layer, rope, x);
    });
}

}  // namespace quern::models
