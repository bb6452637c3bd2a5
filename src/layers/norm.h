#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

float read_rms_epsilon(const Config& config);
float read_layer_epsilon(const Config& config, double fallback = 1e-5);

/// Normalises runs of `size` features: a whole row, or each of its heads.
class Norm {
public:
    /// How a folder stores a gain. GGUF has it as it is.
    enum class Gain { AsIs, LessOne };

    /// y = gain * x / sqrt(mean(x^2) + epsilon)
    static Norm rms(const Weights& weights, int size, float epsilon, Gain stored = Gain::AsIs) {
        if (stored == Gain::AsIs) return rms(weights.vector("weight", size), epsilon);
        return rms(weights.converted("weight", {size}, [](float gain) { return gain + 1; }), epsilon);
    }
    static Norm rms(std::vector<float> gain, float epsilon) {
        const int size = static_cast<int>(gain.size());
        return Norm({op::Norm::Kind::Rms, size, epsilon, make_constant(std::move(gain))});
    }
    static Norm gainless_rms(int size, float epsilon) { return Norm({op::Norm::Kind::Rms, size, epsilon}); }

    /// y = gain * (x - mean(x)) / sqrt(variance(x) + epsilon) + bias
    static Norm layer(const Weights& weights, int size, float epsilon, bool has_bias = true) {
        return Norm({op::Norm::Kind::Layer, size, epsilon, make_constant(weights.vector("weight", size)),
                     has_bias ? make_constant(weights.vector("bias", size)) : nullptr});
    }
    static Norm gainless_layer(int size, float epsilon) { return Norm({op::Norm::Kind::Layer, size, epsilon}); }

    Value operator()(Value x) const { return normalize(x, norm_); }

private:
    explicit Norm(op::Norm norm) : norm_(std::move(norm)) {}

    op::Norm norm_;
};

}  // namespace quern
