// gpt-oss: biases throughout, a window in every other layer, a sink for each head's attention, and experts whose gates
// and ups are clamped.
#include "layers/keys.h"
#include "layers/mixture.h"
#include "models/families.h"
#include "models/llama.h"

namespace quern::models {

namespace {

/// A folder has gate and up as the even and odd rows of one stack. It transposes its stacks unless they are MXFP4.
Mixture::Names expert_names(const Weights& block) {
    constexpr std::string_view kJoined = "mlp.experts.gate_up_proj";
    const auto stored = block.is_quantized({"", kJoined}) ? Weights::InFolder::AsIs : Weights::InFolder::Transposed;
    return {.router = {kUsualExperts.router.gguf, "mlp.router.weight"},
            .gate = {kUsualExperts.gate.gguf, ""},
            .up = {kUsualExperts.up.gguf, ""},
            .down = {kUsualExperts.down.gguf, "mlp.experts.down_proj"},
            .gate_up = {{"", kJoined}, stored, /*takes_turns=*/true},
            .down_stored = stored};
}

/// The gates' and the ups', each [expert, hidden].
std::array<std::vector<float>, 2> read_hidden_biases(const Config& config, const Weights& block, const Shape& shape) {
    constexpr std::array kLeaves{"ffn_gate_exps.bias", "ffn_up_exps.bias"};
    if (config.is_gguf()) return {block.values(kLeaves[0], shape), block.values(kLeaves[1], shape)};
    std::array<std::vector<float>, 2> biases;
    for (size_t i = 0; const float bias : block.values({"", "mlp.experts.gate_up_proj_bias"}, {shape[0], 2 * shape[1]}))
        biases[i++ % 2].push_back(bias);
    for (size_t i = 0; i < 2; ++i) block.in_gguf(kLeaves[i], Tensor::of_floats(shape, biases[i]));
    return biases;
}

Mixture read_mixture(const Config& config, const Weights& block, const Mixture::Shape& shape) {
    Mixture mixture(block, expert_names(block), shape, Function::Silu);
    mixture.router.bias = make_constant(block.vector({"ffn_gate_inp.bias", "mlp.router.bias"}, shape.experts));
    const auto [gates, ups] = read_hidden_biases(config, block, {shape.experts, shape.hidden});
    const auto downs = block.values({"ffn_down_exps.bias", "mlp.experts.down_proj_bias"}, {shape.experts, shape.width});
    for (ptrdiff_t i = 0; op::Experts::Expert & expert : mixture.experts.experts) {
        const auto own = [&](const std::vector<float>& all, int size) {
            return make_constant({all.begin() + i * size, all.begin() + (i + 1) * size});
        };
        expert.gate.bias = own(gates, shape.hidden);
        expert.up.bias = own(ups, shape.hidden);
        expert.down.bias = own(downs, shape.width);
        ++i;
    }

    // With g = min(gate, limit), the gate gives g * sigmoid(alpha * g), and the up gives clamp(up, limit) + 1.
    const double limit = config.positive({"", "swiglu_limit"}, 7);
    const double alpha = config.positive({"", "swiglu_alpha"}, 1.702);
    const auto step = [&](Function function, double operand) {
        return Step{function, 0, make_constant(std::vector(shape.hidden, static_cast<float>(operand)))};
    };
    using enum Function;
    mixture.experts.gate_steps = {step(Min, limit), step(Multiply, alpha), {Silu}, step(Multiply, 1 / alpha)};
    mixture.experts.up_steps = {step(Min, limit), step(Max, -limit), step(Add, 1)};
    return mixture;
}

}  // namespace

Value gpt_oss(Graph& graph, const Config& config, const Weights& root) {
    LlamaVariant variant;
    variant.shape = AttentionShape::read(config, 64);
    variant.attention.qkv_bias = variant.attention.output_bias = read_attention_bias(config, /*usual_in_folder=*/true);
    variant.windows =
        read_layer_windows(config, config.size(keys::kWindow, 128), [](int layer) { return layer % 2 == 0; });
    variant.feed_forward_norm.gguf = "post_attention_norm";
    const Mixture::Shape shape = Mixture::Shape::read(config);
    variant.feed_forward = [&](const Weights& block, int /*layer*/, Value x) {
        return read_mixture(config, block, shape)(x);
    };
    const Rope rope(graph, config, root, variant.shape.head_size, {.default_base = 150000, .gguf_rounds_yarn = false});

    return decoder_stack(graph, config, root, [&](const Weights& block, int layer, Value x) {
        variant.attention.sinks =
            make_constant(block.vector({"attn_sinks.weight", "self_attn.sinks"}, variant.shape.heads));
        return llama_block(config, block, variant, layer, rope, x);
    });
}

}  // namespace quern::models
