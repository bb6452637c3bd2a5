#include "layers/mixture.h"

#include "base/error.h"
#include "layers/keys.h"

namespace quern {

namespace {

constexpr Name kChosen{"expert_used_count", "num_experts_per_tok|moe_k|top_k_experts"};

/// GGUF writes 0 for no groups.
op::Route::Groups read_groups(const Config& config, const Mixture::Shape& shape) {
    constexpr Name kGroups{"expert_group_count", "n_group"};
    const int count = std::max(config.count(kGroups, 1, shape.experts), 1);
    const int kept = count > 1 ? config.size({"expert_group_used_count", "topk_group"}, count, count) : 1;
    if (shape.experts % count != 0 || shape.experts / count * kept < shape.routing.chosen) {
        config.refuse(kGroups,
                      fmt::format("is {}, and {} such equal groups of the {} experts do not hold the {} that a "
                                  "token uses; correct the file or fetch it again",
                                  count, kept, shape.experts, shape.routing.chosen));
    }
    return {count, kept, 2};
}

}  // namespace

op::Route::Gating read_gating(const Config& config, op::Route::Gating fallback) {
    constexpr Name kGating{"expert_gating_func", ""};
    constexpr int kSoftmax = 1;
    constexpr int kSigmoid = 2;
    const int gating = config.get(kGating, fallback == op::Route::Gating::Softmax ? kSoftmax : kSigmoid);
    if (gating != kSoftmax && gating != kSigmoid)
        config.refuse(kGating, fmt::format("is {}, not 1 (softmax) or 2 (sigmoid); use another model", gating));
    config.in_gguf(kGating.gguf, gating);
    return gating == kSoftmax ? op::Route::Gating::Softmax : op::Route::Gating::Sigmoid;
}

Mixture::Shape Mixture::Shape::read(const Config& config, std::optional<int> default_hidden) {
    constexpr Name kExperts{"expert_count", "num_experts|num_local_experts|n_routed_experts|moe_num_experts"};
    constexpr Name kHidden{"expert_feed_forward_length", "moe_intermediate_size"};
    if (!default_hidden && !config.has(kHidden)) default_hidden = config.size(keys::kHidden);
    const int experts = config.size(kExperts, {}, op::Route::kMostExperts);
    return {
        config.size(keys::kWidth), config.size(kHidden, default_hidden), experts, {config.size(kChosen, {}, experts)}};
}

Mixture::Shape Mixture::Shape::read_with_shared(const Config& config, op::Route::Gating gating,
                                                bool renormalises_in_folder) {
    Shape shape = read(config);
    shape.routing.gating = read_gating(config, gating);
    shape.routing.renormalises =
        config.get({"expert_weights_norm", "norm_topk_prob"}, config.by_format(false, renormalises_in_folder));
    shape.routing.groups = read_groups(config, shape);
    constexpr Name kScale{"expert_weights_scale", "routed_scaling_factor"};
    if (config.get(kScale, 1.0) != 0)  // which is how GGUF says none
        shape.routing.scales =
            make_constant(std::vector(shape.experts, static_cast<float>(config.positive(kScale, 1))));
    constexpr Name kShared{"expert_shared_count", "n_shared_experts"};
    shape.shared_hidden = config.product(kShared, config.count(kShared, 0), shape.hidden);
    return shape;
}

Mixture::Mixture(const Weights& block, const Names& names, const Shape& shape, Function activation)
    : router{make_matrix(block.matrix(names.router, shape.experts, shape.width)), nullptr},
      routing(shape.routing),
      experts{{}, shape.routing.chosen, {{activation}}} {
    if (shape.has_choice_bias || block.implies(names.choice_bias))
        routing.bias = make_constant(block.vector(names.choice_bias, shape.experts));
    const auto [gates, ups] =
        block.matrix_pairs({names.gate, names.up}, names.gate_up, shape.experts, shape.hidden, shape.width);
    const std::vector<Tensor> downs =
        block.matrices(names.down, shape.experts, shape.width, shape.hidden, names.down_stored);
    for (int i = 0; i < shape.experts; ++i)
        experts.experts.push_back({make_matrix(gates[i]), make_matrix(ups[i]), make_matrix(downs[i])});
    if (shape.shared_hidden > 0)
        shared.emplace(block, shape.width, shape.shared_hidden, activation, Linear::Bias::IfImplied, names.shared);
}

}  // namespace quern
