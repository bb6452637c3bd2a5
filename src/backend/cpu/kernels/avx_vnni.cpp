#if defined(__x86_64__)

#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

Kernels avx_vnni_kernels() {
    Kernels kernels = avx2_kernels();
    kernels.name = "avx_vnni";
    kernels.product = avx_vnni_product;
    return kernels;
}

}  // namespace quern::cpu

#endif
