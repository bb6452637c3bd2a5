// MiniMax M2: Mixtral with a biased sigmoid router, partly turned heads, and one norm across all of Q and all of K.
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

Value minimax_m2(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, 128);
    variant.attention.head_norm_epsilon = read_rms_epsilon(config);
    variant.attention.norms = SelfAttention::Options::Norms::WholeProjection;
    variant.rope = {.default_base = config.by_format(1e4, 5e6), .default_share = 1};

    Mixture::Shape shape = Mixture::Shape::read(config);
    shape.routing.gating = read_gating(config, op::Route::Gating::Sigmoid);
    shape.has_choice_bias = true;
    variant.feed_forward = [&](const Weights& block, int /*layer*/, Value x) {
        return Mixture(block, kMixtralExperts, shape, read_hidden_activation(config))(x);
    };
    return llama_decoder(graph, config, root, variant);
}

}  // namespace quern::models
