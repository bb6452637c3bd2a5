#pragma once

#include "layers/feed_forward.h"

namespace quern {

/// A mixture of gated feed-forward experts, of which each token uses a few.
struct Mixture {
    struct Shape {
        /// The sizes, with a softmax router. An expert is as wide as a dense layer unless the settings say otherwise.
        static Shape read(const Config& config, std::optional<int> default_hidden = {});
        /// Adds what DeepSeek's models began: groups, a scale, and experts that every token uses.
        static Shape read_with_shared(const Config& config, op::Route::Gating gating,
                                      bool renormalises_in_folder = true);

        int width = 0;
        int hidden = 0;
        int experts = 0;
        op::Route routing;
        bool has_choice_bias = false;  ///< GGUF may also just imply one.
        int shared_hidden = 0;
    };
    /// Leaves of the block. Those of the experts are as `Weights::matrices` takes them. Published folders have a tensor
    /// for each expert; transformers 5 holds stacks, and can save those too.
    struct Names {
        Name router{"ffn_gate_inp.weight", "mlp.gate.weight"};
        Name gate{"ffn_gate_exps.weight", "mlp.experts.#.gate_proj.weight"};
        Name up{"ffn_up_exps.weight", "mlp.experts.#.up_proj.weight"};
        Name down{"ffn_down_exps.weight", "mlp.experts.#.down_proj.weight|mlp.experts.down_proj"};
        Weights::Joined gate_up{{"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"}};
        Weights::InFolder down_stored = Weights::InFolder::AsIs;
        Name choice_bias{"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"};
        GatedFeedForward::Names shared{{"ffn_gate_shexp", "mlp.shared_experts.gate_proj|mlp.shared_expert.gate_proj"},
                                       {"ffn_up_shexp", "mlp.shared_experts.up_proj|mlp.shared_expert.up_proj"},
                                       {"ffn_down_shexp", "mlp.shared_experts.down_proj|mlp.shared_expert.down_proj"}};
    };

    Mixture(const Weights& block, const Names& names, const Shape& shape, Function activation);

    /// Each expert's weight. Most families route on the experts' own input, but not all.
    Value choose(Value x) const { return route(project(x, router), routing); }
    Value routed(Value x, Value weights) const { return quern::experts(x, weights, experts); }
    /// The usual whole: the experts that `x` chooses, and the shared ones.
    Value operator()(Value x) const { return shared ? routed(x, choose(x)) + (*shared)(x) : routed(x, choose(x)); }

    op::Projection router;
    op::Route routing;
    op::Experts experts;
    std::optional<GatedFeedForward> shared;
};

constexpr Mixture::Names kUsualExperts;
constexpr Mixture::Names kMixtralExperts{
    .router = {kUsualExperts.router.gguf, "block_sparse_moe.gate.weight|mlp.gate.weight"},
    .gate = {kUsualExperts.gate.gguf, "block_sparse_moe.experts.#.w1.weight"},
    .up = {kUsualExperts.up.gguf, "block_sparse_moe.experts.#.w3.weight"},
    .down = {kUsualExperts.down.gguf, "block_sparse_moe.experts.#.w2.weight|mlp.experts.down_proj"},
    .choice_bias = {kUsualExperts.choice_bias.gguf,
                    "block_sparse_moe.e_score_correction_bias|mlp.e_score_correction_bias"},
};

/// From GGUF's key for it. A folder's family says which.
op::Route::Gating read_gating(const Config& config, op::Route::Gating fallback);

}  // namespace quern
