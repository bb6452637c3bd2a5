// Each type's grids, and how many of them to try. Time grows with the count, and past these error barely falls.
#pragma once

#include "quant/formats/nonlinear.h"
#include "quant/search/grid_search.h"

namespace quern::format {
namespace {

template <int kBits>
using FromZero = EvenLevels<0, (1 << kBits) - 1, 0>;
template <int kBits>
using AroundZero = EvenLevels<-(1 << (kBits - 1)), (1 << (kBits - 1)) - 1, 1 << (kBits - 1)>;
/// Without -128, because other engines' kernels negate weights.
using Bytes = EvenLevels<-127, 127, 128>;
using Ternary = EvenLevels<-1, 1, 1>;
using Uneven = ListedLevels<kIq4Levels>;

template <class Levels, Grouping kGrouping, const Trials& kTrials>
Fields search(const float* values, const float* weights) {
    return GridSearch<Levels, kGrouping>(values, weights, kTrials).run();
}

// With many levels, a lucky fit on a wider grid gains more than clipping does.
inline constexpr Trials k8Bits{.below = {-7, 0, 8}, .above = kNone};
inline constexpr Trials k6Bits{.above = kNone, .scales = {2, 16}};
inline constexpr Trials k5Bits{.below = {-3, 1, 17}, .above = {-2, 0.5, 8}};
inline constexpr Trials k4Bits{.below = {-1.6, 1.2, 15}, .above = {-0.8, 0.4, 4}};
inline constexpr Trials k3Bits{.below = {-1, 1.4, 13}, .above = {-0.5, 1, 5}, .scales = {1, 1}, .step_refits = 1};
inline constexpr Trials kUneven{.below = {-30, 18, 9}, .above = {-24, 24, 9}, .scales = {1, 1}, .step_refits = 1};
inline constexpr Trials kTernary{.above = kNone, .step_refits = 8};
inline constexpr Trials k5BitsOwnMins{.below = {-2, 0.5, 8}, .above = {-2, 0.5, 8}};
inline constexpr Trials k4BitsOwnMins{.below = {-0.9, 0.6, 6}, .above = {-0.9, 0.6, 6}};
inline constexpr Trials k5BitsWithMins{.scales = {2, 3}, .mins = {2, 2}, .step_refits = 1};
inline constexpr Trials k4BitsWithMins{
    .below = {-0.6, 0.6, 4}, .above = {-0.6, 0.6, 4}, .scales = {1, 1}, .mins = {1, 1}, .step_refits = 1};
inline constexpr Trials k2BitsWithMins{
    .below = {-0.1, 0.9, 3}, .above = {-0.1, 0.9, 3}, .scales = {1, 1}, .mins = {1, 1}, .step_refits = 3};

inline Search search_for(TensorType type) {
    constexpr bool kWithMins = true;
    switch (type) {
        case TensorType::Q8_0: return search<Bytes, Grouping{32}, k8Bits>;
        case TensorType::Q5_0: return search<AroundZero<5>, Grouping{32}, k5Bits>;
        case TensorType::Q4_0: return search<AroundZero<4>, Grouping{32}, k4Bits>;
        case TensorType::Q5_1: return search<FromZero<5>, Grouping{32, 0, 0, kWithMins}, k5BitsOwnMins>;
        case TensorType::Q4_1: return search<FromZero<4>, Grouping{32, 0, 0, kWithMins}, k4BitsOwnMins>;
        case TensorType::Q6_K: return search<AroundZero<6>, Grouping{16, -128, 127}, k6Bits>;
        case TensorType::Q5_K: return search<FromZero<5>, Grouping{32, 0, 63, kWithMins}, k5BitsWithMins>;
        case TensorType::Q4_K: return search<FromZero<4>, Grouping{32, 0, 63, kWithMins}, k4BitsWithMins>;
        case TensorType::Q3_K: return search<AroundZero<3>, Grouping{16, -32, 31}, k3Bits>;
        case TensorType::Q2_K: return search<FromZero<2>, Grouping{16, 0, 15, kWithMins}, k2BitsWithMins>;
        case TensorType::IQ4_NL: return search<Uneven, Grouping{32}, kUneven>;
        case TensorType::IQ4_XS: return search<Uneven, Grouping{32, -32, 31}, kUneven>;
        // One group would fill only one lane, so it is searched as eight whose scales can only be 1.
        case TensorType::TQ2_0: return search<Ternary, Grouping{32, 1, 1}, kTernary>;
        default: return nullptr;
    }
}

}  // namespace
}  // namespace quern::format
