// Mamba: no attention and no feed-forward layer, only a gated state space model whose step size each token chooses.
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
          step_rank(config.size({"ssm.time_step_rank", "time_step_rank"}, divide_up(width, 16))),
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
    int step_rank;
    int taps;
    float epsilon;
    Function activation;
    Linear::Bias bias;
    bool has_convolution_bias;
};

Value mixer(const Settings& s, const Weights& weights, Value input) {
    const Linear in(weights.at({"ssm_in", "in_proj"}), s.width, 2 * s.inner, s.bias);
    const Weights convolution = weights.at({"ssm_conv1d", "conv1d"});
    const Linear select(weights.at({"ssm_x", "x_proj"}), s.inner, s.step_rank + 2 * s.states);
    const Linear step(weights.at({"ssm_dt", "dt_proj"}), s.step_rank, s.inner, Linear::Bias::Required);
    const auto rates =
        weights.converted({"ssm_a", "A_log"}, {s.inner, s.states}, [](float log) { return -std::exp(log); });
    const Constant skip = make_constant(weights.vector({"ssm_d", "D"}, s.inner));
    const Linear out(weights.at({"ssm_out", "out_proj"}), s.inner, s.width, s.bias);

    const Value both = in(input);
    Value x = causal_convolution(convolution, s.taps, slice(both, 0, s.inner));
    if (s.has_convolution_bias) x = x + make_constant(convolution.vector("bias", s.inner));
    x = activate(s.activation, x);
    const Value chosen = select(x);
    const Value y = scan(x, softplus(step(slice(chosen, 0, s.step_rank))), slice(chosen, s.step_rank, s.states),
                         slice(chosen, s.step_rank + s.states, s.states), turned_over(rates, s.states));
    const Value gate = silu(slice(both, s.inner, s.inner));
    return out((y + x * skip) * gate);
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
