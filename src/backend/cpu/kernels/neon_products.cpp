// The products take longest to compile, so they have a file of their own.
#if defined(__aarch64__)

#include "backend/cpu/kernels/neon.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

ProductKernels neon_product(TensorType weights) { return product_kernel<Neon>(weights); }

}  // namespace quern::cpu

#endif
