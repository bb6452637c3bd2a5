// The products take longest to compile, so they have a file of their own.
#include "backend/cpu/kernels/portable.h"
#include "backend/cpu/kernels/product_kernel.h"

namespace quern::cpu {

ProductKernels portable_product(TensorType weights) { return product_kernel<Portable>(weights); }

}  // namespace quern::cpu
