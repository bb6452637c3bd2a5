#pragma once

#include "backend/cuda/device/threads.cuh"

namespace quern::cuda {

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/// NaN passes through each.
__device__ inline float apply(Function function, float x, float operand) {
    switch (function) {
        case Function::Add: return x + operand;
        case Function::Multiply: return x * operand;
        case Function::Subtract: return x - operand;
        case Function::Divide: return x / operand;
        case Function::Min: return x > operand ? operand : x;
        case Function::Max: return x < operand ? operand : x;
        case Function::Relu: return x < 0 ? 0 : x;
        case Function::Silu: return x * sigmoid(x);
        // x (1 + tanh u) / 2 is x sigmoid(2u), and the factor is 2 sqrt(2 / pi).
        case Function::GeluTanh: return x * sigmoid(1.5957691216F * (x + 0.044715F * x * x * x));
        case Function::GeluErf: return 0.5F * x * erfcf(-0.7071067812F * x);
        case Function::Sigmoid: return sigmoid(x);
        case Function::Softplus: return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
        case Function::Tanh: return tanhf(x);
        case Function::Exp: return expf(x);
        case Function::Sqrt: return sqrtf(x);
        case Function::Square: return x * x;
    }
    return x;
}

/// Takes a few values of one row through a chain together.
template <int kCount>
__device__ void apply(const Chain& chain, int row, const int (&columns)[kCount], float (&values)[kCount],
                      float partner = 0) {
    for (int index = 0; index < chain.count; ++index) {
        const Chain::Link& link = chain.links[index];
        float operands[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
            operands[i] =
                link.operand.data != nullptr ? link.operand.row(row)[link.is_per_row ? 0 : columns[i]] : partner;
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = apply(link.function, values[i], operands[i]);
    }
}

}  // namespace quern::cuda
