// AVX-512 without VNNI widens everything but the quantized products, which are AVX2's.
#if defined(__x86_64__)

#include "backend/cpu/kernels/avx512f.h"

#include "backend/cpu/kernels/table.h"

namespace quern::cpu {

Kernels avx512f_kernels() { return make_kernels<Avx512F>("avx512f", avx512f_product, avx2_kernels().peak.multiply); }

}  // namespace quern::cpu

#endif
