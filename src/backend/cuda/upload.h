// From a checkpoint's matrices to a GPU's.
#pragma once

#include <span>

#include "backend/cuda/gpu.h"
#include "checkpoint/tensor.h"

namespace quern::cuda {

/// All but its addresses.
DeviceMatrix layout_of(const Tensor& matrix);
/// Of a matrix's first rows.
size_t bytes_of(const DeviceMatrix& matrix, int rows);

struct Upload {
    const Tensor* matrix;
    std::byte* to;
};

/// Threads lay the matrices out in pinned memory, a part at a time. It returns when all are on the GPU.
void upload(std::span<const Upload> uploads, const Gpu& gpu, Queue& queue, int threads);

}  // namespace quern::cuda
