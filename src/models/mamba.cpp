// Mamba: no attention and no feed-forward layer, only a gated state space model. It is selective: each token chooses
// its own step size delta, and the vectors B and C that write and read a feature's states h.
//
//     h = exp(delta A) h + delta B x        y = C . h + D x
#include <cmath>

#include "base/rounding.h"
#include "layers/convolution.h"
#include "layers/embedding.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "layers/norm.h"
#include "models/families.h"

namespace quern::models {

namespace {

struct Settings {
    explicit Settings(const Config& config)
        : width(config.size(keys::kWidth)),
          inner(config.size({"ssm.inner_size", "intermediate_size"},
                            config.product(kExpand, config.size(kExpand, 2), width))),
          states(config.size({"ssm.state_size", "state_size"}, 16)),
          delta_rank(config.size({"ssm.time_step_rank", "time_step_rank"}, divide_up(width, 16))),
          taps(read_taps(config, "conv_kernel")),
          epsilon(static_cast<float>(config.positive({keys::kRmsEpsilon.gguf, "layer_norm_epsilon"}, 1e-5))),
          activation(read_hidden_activation(config)),
          bias(bias_if(config.get({"", "use_bias"}, false))),
          has_convolution_bias(config.get({"", "use_conv_bias"}, true)) {
        config.product({"ssm.state_size", "state_size"}, states, inner);
        config.require({"ssm.dt_b_c_rms", ""}, false);
        for (const Name unused : {keys::kHidden, keys::kHeads}) config.in_gguf(unused.gguf, 0);
    }

    static constexpr Name kExpand{"", "expand"};

    int width;
    int inner;
    int states;
    int delta_rank;
    int taps;
    float epsilon;
    Function activation;
    Linear::Bias bias;
    bool has_convolution_bias;
};

Value mixer(const Settings& s, const Weights& weights, Value input) {
    const Linear in(weights.at({"ssm_in", "in_proj"}), s.width, 2 * s.inner, s.bias);
    const Weights convolution = weights.at({"ssm_conv1d", "conv1d"});
    const Linear select(weights.at({"ssm_x", "x_proj"}), s.inner, s.delta_rank + 2 * s.states);
    const Linear widen_delta(weights.at({"ssm_dt", "dt_proj"}), s.delta_rank, s.inner, Linear::Bias::Required);
    const Constant a = turned_over(
        weights.converted({"ssm_a", "A_log"}, {s.inner, s.states}, [](float log) { return -std::exp(log); }), s.states);
    const Constant d = make_constant(weights.vector({"ssm_d", "D"}, s.inner));
    const Linear out(weights.at({"ssm_out", "out_proj"}), s.inner, s.width, s.bias);

    const Value x_and_gate = in(input);
    Value x = causal_convolution(convolution, s.taps, slice(x_and_gate, 0, s.inner));
    if (s.has_convolution_bias) x = x + make_constant(convolution.vector("bias", s.inner));
    x = activate(s.activation, x);

    const Value selected = select(x);
    const Value delta = softplus(widen_delta(slice(selected, 0, s.delta_rank)));
    const Value b = slice(selected, s.delta_rank, s.states);
    const Value c = slice(selected, s.delta_rank + s.states, s.states);
    const Value y = scan(x, delta, b, c, a);
    const Value gate = silu(slice(x_and_gate, s.inner, s.inner));
    return out((y + x * d) * gate);
}

}  // namespace

Value mamba(Graph& graph, const Config& config, const Weights& root) {
    const Settings s(config);
    const Weights model = root.at({"", "backbone"});
    const Vocabulary vocabulary(config, model.at({"token_embd", "embeddings|embedding"}),
                                root.at({"output", "lm_head"}), s.width);

    Value x = vocabulary.embed(graph);
    for (int layer = 0; layer < config.layers(); ++layer) {
        const Weights block = model.at({"blk", "layers"}).at(layer);
        const Norm norm = Norm::rms(block.at({"attn_norm", "norm"}), s.width, s.epsilon);
        x = end_layer(x + mixer(s, block.at({"", "mixer"}), norm(x)));
    }
    return vocabulary.logits(Norm::rms(model.at({"output_norm", "norm_f"}), s.width, s.epsilon)(x));
}

}  // namespace quern::models
