// The vectors that a search computes with. Nothing is approximated and sums run in one order, so every width gives the
// same bits. The headers of this folder are compiled once for each width, hence their unnamed namespaces.
#pragma once

#include <cstdint>
#include <utility>

namespace quern::format {
namespace {

#if defined(__AVX2__)
inline constexpr int kLanes = 8;
#else
inline constexpr int kLanes = 4;
#endif
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntLanes = int32_t __attribute__((vector_size(sizeof(Lanes))));

inline Lanes all(float value) { return value - Lanes{}; }
inline Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
inline Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
inline Lanes clamp(Lanes x, Lanes low, Lanes high) { return lesser(greater(x, low), high); }
inline Lanes magnitude(Lanes x) { return greater(x, -x); }
inline Lanes divide_or_zero(Lanes a, Lanes b) { return b != 0 ? a / b : Lanes{}; }
inline IntLanes truncated(Lanes x) { return __builtin_convertvector(x, IntLanes); }

/// For magnitudes under 2^22. The sum has no bits for a fraction.
inline Lanes nearest_whole(Lanes x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

/// Each lane is `value(lane)`.
template <class Vector = Lanes>
Vector by_lane(auto value) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) { return Vector{value(kLane)...}; }
    (std::make_integer_sequence<int, kLanes>{});
}

inline void add_lanes(Lanes x, float& sum) {
    for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
}

}  // namespace
}  // namespace quern::format
