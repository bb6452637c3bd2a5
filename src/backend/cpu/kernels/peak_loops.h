// Loops that do nothing but read, or multiply, as fast as the processor can.
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// Makes the compiler compute a value that nothing uses.
template <class Vector>
void keep(const Vector& value) {
    asm volatile("" : : "m"(value));
}

template <class V, int kStreams = PeakLoops::kMostStreams>
[[gnu::flatten]] void read_streams(const std::byte* data, size_t bytes, int streams) {
    if constexpr (kStreams > 1) {
        if (streams < kStreams) return read_streams<V, kStreams / 2>(data, bytes, streams);
    }
    using Words = typename V::Words;
    const size_t stream_bytes = bytes / kStreams;
    Words sum{};
    for (size_t at = 0; at < stream_bytes; at += PeakLoops::kLine) {
        QUERN_UNROLL
        for (int stream = 0; stream < kStreams; ++stream) {
            Words line{};
            QUERN_UNROLL
            for (size_t part = 0; part < PeakLoops::kLine; part += sizeof(Words))
                line ^= load<Words>(data + stream * stream_bytes + at + part);
            sum += line;
        }
    }
    keep(Words{sum});
}

/// Each sum is also its own next factor, so the compiler can leave nothing out.
template <class V>
[[gnu::flatten]] int64_t multiply_bytes(int rounds) {
    using Words = typename V::Words;
    constexpr int kSums = 12;  // enough to hide the latency, and few enough for 16 registers
    const uint32_t factors[4] = {static_cast<uint32_t>(rounds)};
    Words sums[kSums];
    QUERN_UNROLL
    for (uint32_t i = 0; i < kSums; ++i) sums[i] = (factors[0] + bits_as<Words>(lane_indices<V>())) << i;
    for (int round = 0; round < rounds; ++round) {
        QUERN_UNROLL
        for (Words& sum : sums) {
            if constexpr (requires { &V::dot; }) {
                sum = bits_as<Words>(V::dot(bits_as<typename V::Ints>(sum), sum, factors, 0));
            } else {
                sum = V::add_pairs(sum, V::dot_pairs(sum, splat<Words>(factors[0])));
            }
        }
    }
    QUERN_UNROLL
    for (const Words sum : sums) keep(sum);
    return int64_t{2} * sizeof(Words) * kSums * rounds;
}

}  // namespace quern::cpu
