#include "layers/linear.h"

namespace quern {

Linear::Linear(const Weights& weights, int inputs, int outputs, Bias bias, Weights::InFolder stored)
    : Linear(weights.matrix("weight", outputs, inputs, stored)) {
    if (bias == Bias::Required || weights.implies("bias"))
        projection_.bias = make_constant(weights.vector("bias", outputs));
}

}  // namespace quern
