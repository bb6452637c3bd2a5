// Each `start` chooses a kernel's grid, and adds it to a stream.
#pragma once

#include <cuda_runtime.h>

#include "backend/cuda/launches.h"

namespace quern::cuda {

cudaError_t start(const RowProgram& program, cudaStream_t stream);
cudaError_t start(const DirectProduct& product, cudaStream_t stream);
cudaError_t start(const TiledProduct& product, cudaStream_t stream);
cudaError_t start(const GroupVisits& grouping, cudaStream_t stream);
cudaError_t start(const UnpackPanel& unpacking, cudaStream_t stream);
cudaError_t start(const SpanAttention& attention, cudaStream_t stream);
cudaError_t start(const TiledAttention& attention, cudaStream_t stream);
cudaError_t start(const Selection& selection, cudaStream_t stream);
cudaError_t start(const Previous& previous, cudaStream_t stream);
cudaError_t start(const Convolution& convolution, cudaStream_t stream);
cudaError_t start(const StateScan& scan, cudaStream_t stream);
cudaError_t start(const Recurrence& recurrence, cudaStream_t stream);

struct Grid {
    int64_t blocks;
    int threads;
    size_t shared_bytes = 0;
};

template <class Argument>
cudaError_t start_kernel(void (*kernel)(Argument), Grid grid, Argument argument, cudaStream_t stream) {
    static_assert(sizeof(Argument) <= 4096);
    if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
    void* arguments[] = {&argument};
    return cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(grid.blocks)), dim3(grid.threads), arguments,
                            grid.shared_bytes, stream);
}

}  // namespace quern::cuda
