// ERNIE 4.5's text models with experts: Llama, with a biased softmax router and shared experts in a range of layers.
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

constexpr Mixture::Names kExpertNames{
    .choice_bias = {kUsualExperts.choice_bias.gguf,
                    "mlp.moe_statics.e_score_correction_bias|mlp.gate.moe_statics.e_score_correction_bias"}};

Mixture::Shape read_mixture(const Config& config) {
    Mixture::Shape shape = Mixture::Shape::read(config);
    shape.has_choice_bias = config.is_folder();
    // llama.cpp heeds only the width, and older files have no count.
    constexpr Name kShared{"expert_shared_count", "moe_num_shared_experts"};
    constexpr Name kSharedHidden{"expert_shared_feed_forward_length", ""};
    shape.shared_hidden = config.has(kShared) || !config.has(kSharedHidden)
                              ? config.product(kShared, config.count(kShared, config.by_format(0, 2)), shape.hidden)
                              : config.size(kSharedHidden);
    config.in_gguf(kSharedHidden.gguf, shape.shared_hidden);
    return shape;
}

bool has_experts(const Config& config, int layer) {
    const int last = config.get({"", "moe_layer_end_index"}, -1);
    return layer >= config.count(keys::kLeadingDense, config.by_format(0, 1)) && (last < 0 || layer <= last) &&
           (layer + 1) % config.size({"interleave_moe_layer_step", "moe_layer_interval"}, 1) == 0;
}

}  // namespace

Value ernie4_5_moe(Graph& graph, const Config& config, const Weights& root) {
    config.require({"", "use_bias"}, false);
    for (const char* predictor :
         {"model.mtp_block", "model.mtp_emb_norm", "model.mtp_hidden_norm", "model.mtp_linear_proj"})
        root.at(predictor).ignore_all();
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config);
    variant.rope = {RopePairing::Adjacent, config.by_format(1e4, 5e5)};

    const Mixture::Shape shape = read_mixture(config);
    variant.feed_forward = [&](const Weights& block, int layer, Value x) {
        if (!has_experts(config, layer)) return dense_feed_forward(config, block, x);
        return Mixture(block, kExpertNames, shape, read_hidden_activation(config))(x);
    };
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
