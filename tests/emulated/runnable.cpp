// Stands in for the file that asks the processor.
#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

std::vector<Kernels> runnable_kernels() { return {avx512_bf16_kernels(), avx512_kernels(), avx_vnni_kernels()}; }

}  // namespace quern::cpu
