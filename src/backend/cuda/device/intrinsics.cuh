// Every instruction that is more than C++ or a common CUDA built-in. The tests' emulation has its own of each.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__

#include <cuda_fp16.h>

namespace quern::cuda {

/// The block's shared memory, whose size is given at the launch.
template <class Layout>
__device__ Layout& shared_memory() {
    extern __shared__ uint4 dynamic_shared[];
    return *reinterpret_cast<Layout*>(dynamic_shared);
}

/// Of the low 16 bits.
__device__ inline float from_half(uint32_t bits) {
    return __half2float(__ushort_as_half(static_cast<unsigned short>(bits)));
}

__device__ inline uint32_t to_halves(float low, float high) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | uint32_t{pair.y} << 16;
}

/// sum + the products of four unsigned bytes with four signed ones.
__device__ inline int dot_bytes(uint32_t unsigned_bytes, uint32_t signed_bytes, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
    return sum;
}

/// For a pointer that the compiler cannot trace to global memory. `__ldg` would keep it from merging any loads.
template <class T>
__device__ T load_global(const void* address) {
    __builtin_assume(__isGlobal(address));
    return *static_cast<const T*>(address);
}

/// Brings a line into the cache that all multiprocessors share.
__device__ inline void prefetch(const std::byte* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/// Starts to copy 16 bytes to shared memory, or zeros if the source is not wanted. It must be valid either way. They
/// have arrived when the same thread's `wait_for_copies` returns.
__device__ inline void start_copy(uint4* to, const uint4* from, bool is_wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
        "l"(__cvta_generic_to_global(from)), "r"(is_wanted ? 16 : 0)
        : "memory");
#else
    const uint4 bytes = __ldg(from);
    *to = is_wanted ? bytes : uint4{};
#endif
}

__device__ inline void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// A warp loads four 8x8 matrices of halves from shared memory. Lane 8m + r points to row r of matrix m. Lane 4g + t
/// gets, of each matrix, columns 2t and 2t + 1 of row g; or if it is transposed, rows 2t and 2t + 1 of column g.
template <bool kTransposed>
__device__ void load_matrices(uint32_t (&matrices)[4], const uint16_t* row) {
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
    if constexpr (kTransposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(address)
                     : "memory");
    }
}

/// A warp adds a[16][16] b[16][8] to c[16][8]. Lane 4g + t holds these pairs of neighbours:
///
///     a[0], a[1]    row g, and row g + 8, at column 2t          b0    column g at row 2t
///     a[2], a[3]    the same at column 2t + 8                   b1    the same at row 2t + 8
///     c[0], c[2]    row g, and row g + 8, at column 2t
__device__ inline void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    for (int half = 0; half < 2; ++half) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
    }
#endif
}

}  // namespace quern::cuda

#endif
