#if defined(__aarch64__)

#include "backend/cpu/kernels/neon.h"

#include "backend/cpu/kernels/table.h"

namespace quern::cpu {

Kernels neon_kernels() { return make_kernels<Neon>("neon", neon_product); }

}  // namespace quern::cpu

#endif
