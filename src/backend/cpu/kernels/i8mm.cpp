#if defined(__aarch64__)

#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

Kernels i8mm_kernels() {
    Kernels kernels = neon_kernels();
    kernels.name = "i8mm";
    kernels.product = i8mm_product;
    return kernels;
}

}  // namespace quern::cpu

#endif
