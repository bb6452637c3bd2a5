#if defined(__x86_64__)

#include "backend/cpu/kernels/avx512.h"

#include "backend/cpu/kernels/bfloat_product.h"
#include "backend/cpu/kernels/peak_loops.h"

namespace quern::cpu {

Kernels avx512_kernels() {
    Kernels kernels = avx512f_kernels();
    kernels.name = "avx512";
    kernels.product = avx512_product;
    kernels.peak.multiply = multiply_bytes<Avx512>;
    return kernels;
}

Kernels avx512_bf16_kernels() {
    Kernels kernels = avx512_kernels();
    kernels.name = "avx512_bf16";
    kernels.rounding_product = [](TensorType weights) -> ProductKernels {
        if (weights == TensorType::BF16) return {kBfloatKernel<Avx512>, kBfloatKernel<Avx512>};
        return avx512_product(weights);
    };
    return kernels;
}

}  // namespace quern::cpu

#endif
