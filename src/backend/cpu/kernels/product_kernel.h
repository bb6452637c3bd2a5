// Instantiates the matrix product of every format for one vector layer, under the rules that table.h states.
#pragma once

#include "backend/cpu/kernels/dot_sums.h"
#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/pair_sums.h"
#include "backend/cpu/kernels/quantize_activations.h"
#include "backend/cpu/kernels/quantized_product.h"
#include "backend/cpu/kernels/twin_product.h"
#include "backend/cpu/kernels/winograd_sums.h"

namespace quern::cpu {

template <class V, class Format, class Sums>
constexpr ProductKernel kQuantizedKernel{quantize_activations<V, typename Sums::Panel>, sizeof(typename Sums::Panel),
                                         multiply_quantized<V, Format, Sums>};

template <class V, class Format>
ProductKernels kernels_for() {
    if constexpr (format::Quantized<Format> && HasDot<V>) {
        using Codes = std::conditional_t<V::kSignedCodes && Format::kCoding.bits == 8, SignedCodes<Format>, Format>;
        using Sums = DotSums<V, Codes::kCoding>;
        ProductKernels kernels{kQuantizedKernel<V, Codes, Sums>, kQuantizedKernel<V, Codes, Sums>};
        if constexpr (kTwinStrips<V> == 2) {
            kernels.many.multiply = multiply_twins<V, Codes, Sums>;
            kernels.many.pairs_strips = true;
        }
        return kernels;
    } else if constexpr (format::Quantized<Format>) {
        constexpr ProductKernel kInPairs = kQuantizedKernel<V, Format, PairSums<V, Format::kCoding>>;
        if constexpr (V::kUnrollsFormats && Format::kCoding.bits == 8) {
            ProductKernels kernels{kInPairs, kQuantizedKernel<V, Format, WinogradSums<V, Format::kCoding>>};
            kernels.many.is_slow = true;
            return kernels;
        } else {
            return {kInPairs, kInPairs};
        }
    } else {
        const ProductKernel kernel{copy_activations<V>, sizeof(float) * kPanelColumns, multiply_floats<V, Format>,
                                   kTwinStrips<V> == 2};
        return {kernel, kernel};
    }
}

template <class V>
[[gnu::flatten]] ProductKernels product_kernel(TensorType weights) {
    ProductKernels kernels;
    format::with(weights, [&]<class Format>(Format) { kernels = kernels_for<V, Format>(); });
    return kernels;
}

/// For a layer that changes only the quantized products.
template <class V>
[[gnu::flatten]] ProductKernels quantized_kernel(TensorType weights, ProductKernels (*others)(TensorType weights)) {
    ProductKernels kernels = others(weights);
    format::with(weights, [&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>) kernels = kernels_for<V, Format>();
    });
    return kernels;
}

}  // namespace quern::cpu
