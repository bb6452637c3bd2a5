// Stands in for the file that asks the processor.
#include "backend/cpu/kernels/kernels.h"

namespace quern::cpu {

std::vector<Kernels> runnable_kernels() {
    Kernels as_on_zen = avx512_kernels();
    as_on_zen.streams = 1;  // so that this layout is tested on every processor
    return {avx512_bf16_kernels(), as_on_zen, avx_vnni_kernels(), avx512f_kernels()};
}

}  // namespace quern::cpu
