#pragma once

#include "backend/cuda/placement.h"

namespace quern::cuda {

/// What a GPU can do at best. The first rate bounds decode, and the second prefill.
struct GpuCeilings {
    double memory_rate = 0;  ///< Bytes per second in a copy within its memory, counting those read and those written.
    double matrix_rate = 0;  ///< Multiplications and additions per second, in cuBLAS. 0 if that is missing.
    TensorType matrix_type = TensorType::BF16;
};

GpuCeilings measure_gpu_ceilings(const Gpu& gpu);

}  // namespace quern::cuda
