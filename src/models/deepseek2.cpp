// DeepSeek V2 and V3: multi-head latent attention, and after a few dense layers DeepSeekMoE, which is many small
// experts in groups, beside a few that every token uses. V2 routes by a softmax. V3 routes by sigmoids, with a bias
// that only steers the choice, and has one more layer that predicts a further token.
#include "models/deepseek2.h"

#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

bool is_dense(const Config& config, int layer) {
    constexpr Name kKinds{"", "mlp_layer_types"};
    if (config.has(kKinds) && layer < std::ssize(config.strings(kKinds)))
        return config.strings(kKinds)[layer] == "dense";
    return layer < config.count(keys::kLeadingDense, 0);
}

Value with_plain_attention(Graph& graph, const Config& config, const Weights& root, const Mixture::Shape& mixture) {
    const LatentShape shape = LatentShape::read(config);
    const auto trace_attention = [&](const Weights& block, int /*layer*/, const Rope& rope, Value x) {
        const LatentAttention attention(config, block, shape);
        return attention(x, attention.query_input(x), rope);
    };
    return deepseek_decoder(graph, config, root, mixture, trace_attention, PredictorPlace::AfterLayers);
}

}  // namespace

Value deepseek_decoder(Graph& graph, const Config& config, const Weights& root, const Mixture::Shape& mixture,
                       const TraceLatentAttention& attention, PredictorPlace predictor) {
    config.require({"", "moe_layer_freq"}, 1);
    config.count(keys::kLeadingDense, 0);
    config.size(keys::kHidden, mixture.hidden);  // llama.cpp wants both, even where no layer needs them
    const RopePairing pairing = config.get({"", "rope_interleave"}, true) ? RopePairing::Adjacent : RopePairing::Halves;
    const Rope rope(graph, config, root, LatentShape::read(config).turned, {.pairing = pairing, .is_for_latent = true});

    const auto trace_block = [&](const Weights& block, int layer, Value x) {
        x = x + attention(block, layer, rope, attention_input(config, block, x));
        if (is_dense(config, layer)) return x + feed_forward_branch(config, block, x);
        const Mixture experts(block, kUsualExperts, mixture, read_hidden_activation(config));
        return x + experts(rms_norm(config, block.at(kFeedForwardNorm), x));
    };
    return decoder_stack(graph, config, root, trace_block, {.predictor = predictor});
}

/// GGUF files both versions under one name, and some leave V3 to be known by its bias.
Value deepseek_v2(Graph& graph, const Config& config, const Weights& root) {
    const bool is_biased = root.at("blk").at(main_layers(config) - 1).implies(kUsualExperts.choice_bias);
    using enum op::Route::Gating;
    Mixture::Shape mixture =
        Mixture::Shape::read_with_shared(config, is_biased ? Sigmoid : Softmax, /*renormalises_in_folder=*/false);
    if (mixture.routing.gating == Softmax) mixture.routing.groups.judged_by = 1;
    if (config.is_folder()) {
        config.require({"", "norm_topk_prob"}, false);  // on which the references disagree
        if (config.get<std::string>({"", "topk_method"}, "greedy") == "greedy") {
            mixture.routing.groups = {.judged_by = 1};
            for (const char* key : {"expert_group_count", "expert_group_used_count"}) config.in_gguf(key, 1);
        }
    }
    return with_plain_attention(graph, config, root, mixture);
}

Mixture::Shape read_v3_mixture(const Config& config) {
    Mixture::Shape shape = Mixture::Shape::read_with_shared(config, op::Route::Gating::Sigmoid);
    shape.has_choice_bias = config.is_folder();
    return shape;
}

Value deepseek_v3(Graph& graph, const Config& config, const Weights& root) {
    return with_plain_attention(graph, config, root, read_v3_mixture(config));
}

}  // namespace quern::models
