// The products take longest to compile, so they have a file of their own.
#if defined(__x86_64__)

#include "backend/cpu/kernels/avx512.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

ProductKernels avx512_product(TensorType weights) { return quantized_kernel<Avx512>(weights, avx512f_product); }

}  // namespace quern::cpu

#endif
