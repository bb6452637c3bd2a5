// Reading and writing a CachePlane, and what both attention kernels do to a score.
#pragma once

#include "backend/cuda/device/weights.cuh"
#include "backend/cuda/launches.h"

namespace quern::cuda {

/// One head in one page.
template <TensorType kType>
struct CachedHead {
    static constexpr int kChunkBytes = CachePlane::chunk_bytes(kType);

    __device__ CachedHead(const CachePlane& plane, int page, int head)
        : bytes(plane.data + page * plane.page_bytes + head * plane.head_bytes),
          chunks(plane.chunks),
          by_position(plane.by_position) {}

    __device__ std::byte* chunk(int position, int index) const {
        return bytes + (by_position ? position * chunks + index : index * kPage + position) * kChunkBytes;
    }
    __device__ std::byte* scale(int position, int chunk_index) const {
        return bytes + kPage * chunks * kChunkBytes + 2 * (chunk_index * kChunk / kRun * kPage + position);
    }

    std::byte* bytes;
    int chunks;
    bool by_position;
};

constexpr bool is_coded(TensorType type) { return type == TensorType::Q8_0 || type == TensorType::Q4_0; }

/// Eight features of one position.
template <TensorType kType>
struct CachedChunk : FloatChunk<kType> {
    CachedChunk() = default;
    __device__ CachedChunk(const CachedHead<kType>& head, int position, int index)
        : FloatChunk<kType>(head.chunk(position, index), 0) {}
};

/// Codes are signed, and lie in order from the lowest bit.
template <TensorType kType>
requires(is_coded(kType)) struct CachedChunk<kType> {
    static constexpr int kBits = CachePlane::chunk_bytes(kType);

    CachedChunk() = default;
    __device__ CachedChunk(const CachedHead<kType>& head, int position, int index)
        : scale(from_half(load_global<uint16_t>(head.scale(position, index)))) {
        if constexpr (kBits == 8) {
            codes = load_global<uint2>(head.chunk(position, index));
        } else {
            codes = {load_global<uint32_t>(head.chunk(position, index)), 0};
        }
    }

    __device__ float operator[](int i) const {
        const uint32_t at_top = (i * kBits < 32 ? codes.x : codes.y) << (32 - kBits - i * kBits % 32);
        return scale * static_cast<float>(static_cast<int>(at_top) >> (32 - kBits));
    }

    uint2 codes;
    float scale;
};

/// What a query head's score gains from a key that lies `after` positions after the query.
__device__ inline float gain_by_distance(const Attention& of, int query_head, int after) {
    const float sloped = of.slopes != nullptr ? of.slopes[query_head] * static_cast<float>(after) : 0;
    if (of.by_distance == nullptr) return sloped;
    return sloped +
           of.by_distance[query_head * (2 * of.reach + 1) + of.reach + larger(smaller(after, of.reach), -of.reach)];
}

/// Calls `visit.operator()<type>()`.
__device__ void with_cache_type(TensorType type, auto&& visit) {
    switch (type) {
        case TensorType::F32: return visit.template operator()<TensorType::F32>();
        case TensorType::Q8_0: return visit.template operator()<TensorType::Q8_0>();
        case TensorType::Q4_0: return visit.template operator()<TensorType::Q4_0>();
        default: return visit.template operator()<TensorType::F16>();
    }
}

/// Chunk `index` of the head `x`, which has `size` features. backend/reference defines the rounding.
template <TensorType kType>
__device__ void store_chunk(const CachedHead<kType>& head, int position, int index, const float* x, int size) {
    const auto feature = [&](int i) { return index * kChunk + i < size ? x[index * kChunk + i] : 0.0F; };
    void* to = head.chunk(position, index);
    if constexpr (kType == TensorType::F32) {
        for (int i = 0; i < kChunk; ++i) static_cast<float*>(to)[i] = feature(i);
    } else if constexpr (kType == TensorType::F16) {
        const auto pair = [&](int i) {
            return to_halves(within_half_range(feature(i)), within_half_range(feature(i + 1)));
        };
        *static_cast<uint4*>(to) = {pair(0), pair(2), pair(4), pair(6)};
    } else {
        constexpr int kBits = CachedChunk<kType>::kBits;
        const int first = index * kChunk / kRun * kRun;
        float lowest = 0;
        float highest = 0;
        float poison = 0;  // NaN if any feature is not finite, so that the scale passes that on
        for (int i = first; i < smaller(first + kRun, size); ++i) {
            lowest = fminf(lowest, x[i]);
            highest = fmaxf(highest, x[i]);
            poison += x[i] * 0;
        }
        const float extreme = highest > -lowest ? highest : lowest;
        const uint32_t half =
            to_halves(within_half_range((kBits == 8 ? fabsf(extreme) / 127 : extreme / -8) + poison), 0);
        const float inverse = from_half(half) != 0 ? 1 / from_half(half) : 0;
        constexpr float kLimit = 1 << (kBits - 1);
        uint32_t words[kBits / 4]{};
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
            const int code = __float2int_rn(fminf(fmaxf(feature(i) * inverse, -kLimit), kLimit - 1));
            words[i * kBits / 32] |= (code & ((1U << kBits) - 1)) << (i * kBits % 32);
        }
        for (int i = 0; i < kBits / 4; ++i) static_cast<uint32_t*>(to)[i] = words[i];
        if (index * kChunk == first) *reinterpret_cast<uint16_t*>(head.scale(position, index)) = half;
    }
}

}  // namespace quern::cuda
