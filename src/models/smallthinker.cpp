// SmallThinker: every layer is a mixture of ReLU experts, which are chosen before attention, so that they can be read
// from disk meanwhile. Layers with a window and RoPE may take turns with global ones that have no position embedding.
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

constexpr Mixture::Names kExpertNames{
    .router = {kUsualExperts.router.gguf, "block_sparse_moe.primary_router.weight"},
    .gate = {kUsualExperts.gate.gguf, "block_sparse_moe.experts.#.gate.weight"},
    .up = {kUsualExperts.up.gguf, "block_sparse_moe.experts.#.up.weight"},
    .down = {kUsualExperts.down.gguf, "block_sparse_moe.experts.#.down.weight"},
};

Mixture::Shape read_mixture(const Config& config) {
    const int experts = config.size({"expert_count", "moe_num_primary_experts"}, {}, op::Route::kMostExperts);
    const int chosen = config.size({"expert_used_count", "moe_num_active_primary_experts"}, {}, experts);
    const int hidden = config.size({"expert_feed_forward_length|feed_forward_length", "moe_ffn_hidden_size"});
    config.in_gguf(keys::kHidden.gguf, hidden);
    const bool is_softmax = config.get({"", "moe_primary_router_apply_softmax"}, false);
    const auto gating = read_gating(config, is_softmax ? op::Route::Gating::Softmax : op::Route::Gating::Sigmoid);
    return {config.size(keys::kWidth), hidden, experts, {chosen, gating}};
}

/// A folder lists which layers slide and which have RoPE. GGUF has only a window, which implies the published layout:
/// every fourth layer, from the first, is global and has no RoPE.
LlamaVariant read_attention(const Config& config) {
    constexpr Name kWindow{keys::kWindow.gguf, "sliding_window_size"};
    constexpr int kPeriod = 4;
    const auto slides = config.per_layer<int64_t>({"", "sliding_window_layout"});
    const auto uses_rope = config.per_layer<int64_t>({"", "rope_layout"});
    const bool implied = !slides && config.get({kWindow.gguf, ""}, 0) != 0;

    config.require({"attention.sliding_window_pattern", ""}, kPeriod);
    config.require({"rope.freq_base_swa", ""}, config.get({"rope.freq_base", ""}, 1e4));

    LlamaVariant variant;
    variant.rope.default_base = config.by_format(1e4, 1e6);
    variant.shape = AttentionShape::read(config);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const bool is_first = layer % kPeriod == 0;
        variant.windows.push_back((slides ? (*slides)[layer] != 0 : implied && !is_first) ? config.size(kWindow) : 0);
        if (uses_rope ? (*uses_rope)[layer] == 0 : implied && is_first) variant.layers_without_rope.insert(layer);
    }
    return variant;
}

}  // namespace

Value smallthinker(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "moe_enable_early_router"}, true);
    const LlamaVariant variant = read_attention(config);
    const Mixture::Shape shape = read_mixture(config);
    const Rope rope(graph, config, root, variant.shape.head_size, variant.rope);

    return decoder_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        const Mixture mixture(block, kExpertNames, shape, Function::Relu);

        const Value weights = mixture.choose(x);
        x = x + llama_attention(config, block, variant, layer, rope, x);
        return x + mixture.routed(rms_norm(config, block.at(kFeedForwardNorm), x), weights);
    });
}

}  // namespace quern::models
