#pragma once

#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

/// Normalises runs of `size` features: a whole row, or each of its heads.
class Norm {
public:
    /// y = gain * x / sqrt(mean(x^2) + epsilon)
    static Norm rms(const Weights& weights, int size, float epsilon) {
        return Norm({op::Norm::Kind::Rms, epsilon, make_constant(weights.vector("weight", size)), nullptr});
    }

    /// y = gain * (x - mean(x)) / sqrt(variance(x) + epsilon) + bias
    static Norm layer(const Weights& weights, int size, float epsilon) {
        return Norm({op::Norm::Kind::Layer, epsilon, make_constant(weights.vector("weight", size)),
                     make_constant(weights.vector("bias", size))});
    }

    Value operator()(Value x) const { return normalize(x, norm_); }

private:
    explicit Norm(op::Norm norm) : norm_(std::move(norm)) {}

    op::Norm norm_;
};

}  // namespace quern
