#pragma once

#include "checkpoint/weights.h"
#include "graph/trace.h"

namespace quern {

/// y = W x + b
class Linear {
public:
    /// A bias that the settings promise must be there. Any other is used only if the checkpoint implies it.
    enum class Bias { IfImplied, Required };

    Linear(const Weights& weights, int inputs, int outputs, Bias bias = Bias::IfImplied,
           Weights::InFolder stored = Weights::InFolder::AsIs);
    explicit Linear(Matrix weight, Constant bias = nullptr) : projection_{std::move(weight), std::move(bias)} {}
    explicit Linear(Tensor weight, Constant bias = nullptr) : Linear(make_matrix(std::move(weight)), std::move(bias)) {}

    Value operator()(Value x) const { return project(x, projection_); }

private:
    op::Projection projection_;
};

inline Linear::Bias bias_if(bool required) { return required ? Linear::Bias::Required : Linear::Bias::IfImplied; }

}  // namespace quern
