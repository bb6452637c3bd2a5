#pragma once

#include "checkpoint/config.h"
#include "layers/linear.h"

namespace quern {

/// The activation that the setting `name` gives in transformers' spelling.
Function read_activation(const Config& config, Name name, Function fallback);
/// The same for `hidden_act`, which is where most families say it.
inline Function read_hidden_activation(const Config& config, Function fallback = Function::Silu) {
    return read_activation(config, {"", "hidden_act"}, fallback);
}

/// y = down(activation(gate(x)) * up(x)), which is SwiGLU when the activation is SiLU.
class GatedFeedForward {
public:
    struct Names {
        Name gate;
        Name up;
        Name down;
    };
    static constexpr Names kUsualNames{
        {"ffn_gate", "mlp.gate_proj"}, {"ffn_up", "mlp.up_proj"}, {"ffn_down", "mlp.down_proj"}};

    GatedFeedForward(const Weights& block, int width, int hidden, Function activation,
                     Linear::Bias bias = Linear::Bias::IfImplied, const Names& names = kUsualNames)
        : gate_(block.at(names.gate), width, hidden, bias),
          up_(block.at(names.up), width, hidden, bias),
          down_(block.at(names.down), hidden, width, bias),
          activation_(activation) {}

    Value operator()(Value x) const { return down_(activate(activation_, gate_(x)) * up_(x)); }

private:
    Linear gate_;
    Linear up_;
    Linear down_;
    Function activation_;
};

}  // namespace quern
