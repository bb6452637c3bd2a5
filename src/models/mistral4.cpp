// Mistral Small 4's text model: DeepSeek V3 with a softmax router, and queries that sharpen with distance.
#include "models/deepseek2.h"
#include "models/families.h"

namespace quern::models {

Value mistral4(Graph& graph, const Config& config, const Weights& root) {
    const LatentShape shape = LatentShape::read(config);
    const Mixture::Shape mixture = Mixture::Shape::read_with_shared(config, op::Route::Gating::Softmax);
    const double growth = config.get(
        {"attention.temperature_scale", "rope_parameters.llama_4_scaling_beta|rope_scaling.llama_4_scaling_beta"}, 0.1);
    constexpr Name kPeriod{"attention.temperature_length", ""};
    const int period = config.size(kPeriod, Rope::original_context(config));
    config.in_gguf(kPeriod.gguf, period);
    const Value factor = sharpness(graph, {static_cast<float>(growth), period});

    const auto trace_attention = [&](const Weights& block, int /*layer*/, const Rope& rope, Value x) {
        const LatentAttention attention(config, block, shape);
        return attention(x, attention.query_input(x), rope, {}, factor);
    };
    return deepseek_decoder(graph, config, root, mixture, trace_attention);
}

}  // namespace quern::models
