#pragma once

#include "backend/cuda/gpu.h"
#include "backend/share.h"

namespace quern::cuda {

Footprint measure_share(const Graph& share, const Capacity& capacity, const Gpu& gpu);

/// Takes all the memory that it will ever need. The channels must be pinned. `threads` is for loading.
std::unique_ptr<Share> make_gpu_share(const Graph& share, const Capacity& capacity, const Gpu& gpu, int threads,
                                      Channels channels);

}  // namespace quern::cuda
