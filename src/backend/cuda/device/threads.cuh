// Who a thread is, and sums over threads. Each sum is taken in a fixed order, so its bits are the same on every run.
#pragma once

#include "backend/cuda/device/intrinsics.cuh"
#include "backend/cuda/operands.h"
#include "base/half.h"
#include "base/rounding.h"

namespace quern::cuda {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

// Grids and blocks have one dimension, and a block is whole warps.
__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int larger(int a, int b) { return a > b ? a : b; }

/// NaN stays NaN.
constexpr float within_half_range(float x) {
    if (x > kLargestHalf) return kLargestHalf;
    return x < -kLargestHalf ? -kLargestHalf : x;
}

/// With NaN as the largest, scores have an order whatever they are.
constexpr float orderable(float score) { return score == score ? score : INFINITY; }

struct Plus {
    constexpr auto operator()(auto a, auto b) const { return a + b; }
};
struct Largest {
    constexpr auto operator()(auto a, auto b) const { return a > b ? a : b; }
};

/// Over each `kLanes` adjacent lanes. The whole warp must call it.
template <int kLanes = kWarp, class T, class Combine>
__device__ T over_lanes(T value, Combine combine) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return value;
}

/// The whole block must call it. `by_warp` is shared memory.
template <class T, class Combine>
__device__ T over_block(T value, Combine combine, T* by_warp) {
    value = over_lanes(value, combine);
    if (thread_count() == kWarp) return value;
    if (lane_index() == 0) by_warp[warp_index()] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < thread_count() / kWarp; ++warp) value = combine(value, by_warp[warp]);
    __syncthreads();
    return value;
}

}  // namespace quern::cuda
