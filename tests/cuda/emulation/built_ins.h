// What a kernel sees: CUDA's built-ins, and those of device/intrinsics.cuh, each as NVIDIA's manuals define it.
// NOLINTBEGIN(readability-identifier-naming)
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA has these names outside std

#include <bit>
#include <cstdint>
#include <cstring>

#include "base/half.h"
#include "blocks.h"

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

// A load or a store of these that is not aligned is a fault on a GPU, and a finding of UBSan here.
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct dim3 {
    explicit dim3(unsigned size) : x(size) {}
    unsigned x;
};

#define threadIdx dim3(emulation::running.thread)
#define blockIdx dim3(emulation::running.block)
#define blockDim dim3(emulation::running.threads)

inline void __syncthreads() { emulation::wait_for_block(); }
inline void __threadfence() {}

template <class T>
T __shfl_xor_sync(unsigned /*all lanes*/, T value, int distance) {
    const emulation::Offers& offers = emulation::exchange({std::bit_cast<uint32_t>(value)});
    return std::bit_cast<T>(offers[(emulation::running.thread ^ distance) % 32][0]);
}

inline unsigned __ballot_sync(unsigned /*all lanes*/, bool predicate) {
    unsigned lanes = 0;
    for (int lane = 0; const emulation::Offer& offer : emulation::exchange({predicate ? 1U : 0U}))
        lanes |= offer[0] << lane++;
    return lanes;
}

inline int atomicAdd(int* address, int amount) { return (*address += amount) - amount; }

template <class T>
T __ldg(const T* address) {
    return *address;
}
inline float __ldcg(const float* address) { return *address; }

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline int __float2int_rn(float x) { return x == x ? static_cast<int>(nearbyintf(fminf(fmaxf(x, -2e9F), 2e9F))) : 0; }
inline int __popc(unsigned bits) { return std::popcount(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}
// NOLINTEND(readability-identifier-naming)

namespace quern::cuda {

template <class Layout>
Layout& shared_memory() {
    return *static_cast<Layout*>(emulation::running.shared);
}

template <class T>
T load_global(const void* address) {
    return *static_cast<const T*>(address);
}

/// A real load, so that ASan checks the address.
inline void prefetch(const std::byte* address) { [[maybe_unused]] const volatile std::byte line = *address; }

inline float from_half(uint32_t bits) { return half_to_float(static_cast<uint16_t>(bits)); }
inline uint32_t to_halves(float low, float high) { return float_to_half(low) | uint32_t{float_to_half(high)} << 16; }

inline int dot_bytes(uint32_t unsigned_bytes, uint32_t signed_bytes, int sum) {
    for (int bit = 0; bit < 32; bit += 8)
        sum += static_cast<uint8_t>(unsigned_bytes >> bit) * static_cast<int8_t>(signed_bytes >> bit);
    return sum;
}

template <bool kTransposed>
void load_matrices(uint32_t (&matrices)[4], const uint16_t* row) {
    emulation::load_matrices(matrices, row, kTransposed);
}

using emulation::multiply_tiles;
using emulation::start_copy;
using emulation::wait_for_copies;

}  // namespace quern::cuda
