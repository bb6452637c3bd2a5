// Instantiates the matrix product of every format for one vector layer, under the rules that table.h states.
#pragma once

#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/quantized_product.h"

namespace quern::cpu {

template <class V>
[[gnu::flatten]] ProductKernel product_kernel(TensorType weights) {
    ProductKernel kernel;
    format::with(weights, [&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>) {
            constexpr format::Coding kCoding = Format::kCoding;
            kernel = {
                quantize_activations<V, kCoding.weights, Arithmetic<kCoding>::kSummed, Arithmetic<kCoding>::kZero>,
                sizeof(PanelFor<kCoding>), multiply_quantized<V, Format>};
        } else {
            kernel = {copy_activations<V>, sizeof(float) * kPanelColumns, multiply_floats<V, Format>};
        }
    });
    return kernel;
}

}  // namespace quern::cpu
