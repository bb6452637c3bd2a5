#if defined(__x86_64__)

#include "backend/cpu/kernels/avx2.h"

#include "backend/cpu/kernels/table.h"

namespace quern::cpu {

Kernels avx2_kernels() { return make_kernels<Avx2>("avx2", avx2_product); }

}  // namespace quern::cpu

#endif
