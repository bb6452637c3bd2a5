#if defined(__x86_64__)

#include "backend/cpu/kernels/avx512f.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

[[gnu::flatten]] ProductKernels avx512f_product(TensorType weights) {
    ProductKernels kernels = avx2_product(weights);
    format::with(weights, [&]<class Format>(Format) {
        if constexpr (!format::Quantized<Format>) kernels = kernels_for<Avx512F, Format>();
    });
    return kernels;
}

}  // namespace quern::cpu

#endif
