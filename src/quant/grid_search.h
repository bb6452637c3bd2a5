// Chooses the steps, scales, mins and codes of quantized blocks, knowing only their `Coding`.
//
// A group's scale and min define a grid of evenly spaced levels. The search starts from the grid that just covers the
// group's values, tries its neighbours among those that the format can store, and keeps the one with the least error.
// Narrower grids trade clipping for resolution, and any shift may happen to suit the values. Since only storable grids
// are tried, nothing is rounded afterwards: the error measured is the error that a reader gets.
//
// Four groups are searched at once, one in each lane of a vector. Lanes never mix, so the result is the same on every
// machine.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/half.h"
#include "quant/formats.h"

namespace quern::format {

/// A block's fields before they are packed. `Coding` gives their meaning.
template <Coding kCoding>
struct Fields {
    uint16_t step = 0;
    uint16_t min_step = 0;
    std::array<int8_t, kCoding.groups()> scales{};
    std::array<uint8_t, kCoding.groups()> mins{};
    std::array<uint8_t, kCoding.weights> codes{};
};

constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline Lanes all(float value) { return value - Lanes{}; }
inline Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
inline Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
inline Lanes clamp(Lanes x, Lanes low, Lanes high) { return lesser(greater(x, low), high); }
inline Lanes magnitude(Lanes x) { return greater(x, -x); }
inline Lanes divide_or_zero(Lanes a, Lanes b) { return b != 0 ? a / b : Lanes{}; }
inline float largest_lane(Lanes x) { return std::max({x[0], x[1], x[2], x[3]}); }

/// For magnitudes under 2^22. The sum has no bits for a fraction.
inline Lanes nearest_whole(Lanes x) { return (x + 0x1.8p23F) - 0x1.8p23F; }
inline Lanes whole_above(Lanes x) { return nearest_whole(x) < x ? nearest_whole(x) + 1 : nearest_whole(x); }

/// The nearest finite F16. Subnormal ones are so coarse that falling short would clip, so those round away from zero.
inline float covering_half(float value) {
    const float size = std::min(std::abs(value), kLargestHalf);
    const uint16_t nearest = float_to_half(size);
    const bool falls_short = size < 0x1p-14F && half_to_float(nearest) < size;
    return std::copysign(half_to_float(nearest + (falls_short ? 1 : 0)), value);
}

/// The levels  scale * (code - zero) - min,  with the steps multiplied in.
struct Grid {
    Lanes scale{};
    Lanes min{};
};

/// Four adjacent groups, and the best grid found for each.
template <Coding kCoding>
class Groups {
public:
    /// Of code - zero. A byte's -128 is left out, because other engines' kernels negate weights.
    static constexpr float kBottom = std::max(-kCoding.zero, -127);
    static constexpr float kTop = (1 << kCoding.bits) - 1 - kCoding.zero;

    void load(const float* values) {
        for (int i = 0; i < kCoding.group; ++i) {
            const float* at = values + i;
            values_[i] = clamp(Lanes{at[0], at[kCoding.group], at[2 * kCoding.group], at[3 * kCoding.group]},
                               all(-kLimit), all(kLimit));
            lowest_ = lesser(lowest_, values_[i]);
            highest_ = greater(highest_, values_[i]);
        }
    }

    /// At most zero, since no format's grid can start above that.
    Lanes lowest() const { return lowest_; }
    Lanes highest() const { return highest_; }
    /// The value of greatest magnitude.
    Lanes extreme() const { return highest_ > -lowest_ ? highest_ : lowest_; }

    void consider(Grid grid) {
        // The one place where error is measured. A column's importance would multiply its square.
        Lanes error{};
        for_each_level(grid, [&](int i, Lanes level) {
            const Lanes miss = shifted(i, grid) - grid.scale * level;
            error += miss * miss;
        });
        const auto is_better = error < least_error_;
        least_error_ = is_better ? error : least_error_;
        best_ = {is_better ? grid.scale : best_.scale, is_better ? grid.min : best_.min};
    }

    const Grid& best() const { return best_; }

    /// Each lane's codes on its best grid, to `codes_of(lane)`.
    void write_codes(auto codes_of) const {
        using Ints = int32_t __attribute__((vector_size(sizeof(Lanes))));
        const std::array<uint8_t*, kLanes> codes{codes_of(0), codes_of(1), codes_of(2), codes_of(3)};
        for_each_level(best_, [&](int i, Lanes level) {
            const Ints code = __builtin_convertvector(level, Ints) + kCoding.zero;
#pragma GCC unroll 4
            for (int lane = 0; lane < kLanes; ++lane) codes[lane][i] = static_cast<uint8_t>(code[lane]);
        });
    }

private:
    /// No block reaches this far, and squares of it stay finite.
    static constexpr float kLimit = 1e9F;

    Lanes shifted(int i, Grid grid) const { return kCoding.has_mins ? values_[i] + grid.min : values_[i]; }

    /// Calls `visit(i, code - zero)` with the level nearest to each value.
    void for_each_level(Grid grid, auto visit) const {
        const Lanes inverse = divide_or_zero(all(1), grid.scale);
        for (int i = 0; i < kCoding.group; ++i) {
            visit(i, nearest_whole(clamp(shifted(i, grid) * inverse, bottom_, top_)));
        }
    }

    std::array<Lanes, kCoding.group> values_;
    Lanes lowest_{};
    Lanes highest_ = all(-kLimit);
    // Against constants, GCC compares and blends instead of using the min and max instructions.
    Lanes bottom_ = all(kBottom);
    Lanes top_ = all(kTop);
    Grid best_;
    Lanes least_error_ = all(std::numeric_limits<float>::infinity());
};

/// One search covers this many values: a block with scales, or several without.
constexpr int kSearchValues = 256;

template <Coding kCoding>
using SearchedBlocks = std::array<Fields<kCoding>, kSearchValues / kCoding.weights>;

template <Coding kCoding>
using SearchedGroups = std::array<Groups<kCoding>, kSearchValues / kCoding.group / kLanes>;

/// Blocks that are one group. Each trial puts the extreme value a little inside or outside the bottom level.
template <Coding kCoding>
void search_steps(SearchedGroups<kCoding>& all_groups, SearchedBlocks<kCoding>& blocks) {
    // In levels. With 8 bits clipping gains nothing, and the error is too small to be worth many trials.
    constexpr auto kOvershoots = [] {
        if constexpr (kCoding.bits < 8) {
            return std::array{-1.0F, -0.5F, 0.0F, 0.3F, 0.6F};
        } else {
            return std::array{-1.0F, 0.0F};
        }
    }();
    auto block = blocks.begin();
    for (Groups<kCoding>& groups : all_groups) {
        for (const float overshoot : kOvershoots) {
            Lanes step = groups.extreme() / (groups.kBottom - overshoot);
            for (int lane = 0; lane < kLanes; ++lane) step[lane] = covering_half(step[lane]);
            groups.consider({.scale = step});
        }
        groups.write_codes([&](int lane) { return block[lane].codes.data(); });
        for (int lane = 0; lane < kLanes; ++lane, ++block) block->step = float_to_half(groups.best().scale[lane]);
    }
}

/// How far below and above the covering value a scale or min is tried. Time grows with the count, and error barely
/// falls past the counts used here.
struct Trials {
    int fewer;
    int more;

    constexpr float count() const { return static_cast<float>(fewer + 1 + more); }
    void for_each(auto visit) const {
        for (int change = -fewer; change <= more; ++change) visit(static_cast<float>(change));
    }
};

inline Lanes steps_to_cover(Lanes size, float step, float most) {
    return whole_above(clamp(divide_or_zero(size, all(step)), all(0), all(most)));
}

/// The step with which `count` steps reach `size(groups)` in every group of a block.
float step_to_reach(const auto& all_groups, float count, auto size) {
    Lanes largest{};
    for (const auto& groups : all_groups) largest = greater(largest, size(groups));
    return covering_half(largest_lane(largest) / count);
}

/// Records the best grids of a block as multiples of its steps.
template <Coding kCoding>
void write_fields(const SearchedGroups<kCoding>& all_groups, float step, float min_step, Fields<kCoding>& block) {
    block.step = float_to_half(step);
    block.min_step = float_to_half(min_step);
    for (int first = 0; const Groups<kCoding>& groups : all_groups) {
        const Lanes scales = nearest_whole(divide_or_zero(groups.best().scale, all(step)));
        const Lanes mins = nearest_whole(divide_or_zero(groups.best().min, all(min_step)));
        for (int lane = 0; lane < kLanes; ++lane) {
            block.scales[first + lane] = static_cast<int8_t>(scales[lane]);
            block.mins[first + lane] = static_cast<uint8_t>(mins[lane]);
        }
        groups.write_codes([&](int lane) { return &block.codes[(first + lane) * kCoding.group]; });
        first += kLanes;
    }
}

/// Signed byte scales. The sign turns the grid's longer end, its bottom, towards the extreme value.
template <Coding kCoding>
void search_scales(SearchedGroups<kCoding>& all_groups, Fields<kCoding>& block) {
    constexpr float kLargest = 127;
    constexpr Trials kScales{.fewer = 1, .more = 8};  // few values on many levels: a lucky fit gains more than clipping
    const auto covering_scale = [](const auto& groups) { return magnitude(groups.extreme() / groups.kBottom); };

    const float step = step_to_reach(all_groups, kLargest - kScales.more, covering_scale);
    for (Groups<kCoding>& groups : all_groups) {
        const Lanes signed_step = groups.extreme() > 0 ? all(-step) : all(step);
        const Lanes covering_scales = steps_to_cover(covering_scale(groups), step, kLargest);
        kScales.for_each([&](float change) {
            groups.consider({.scale = signed_step * clamp(covering_scales + change, all(0), all(kLargest))});
        });
    }
    write_fields<kCoding>(all_groups, step, 0, block);
}

/// Six-bit scales and mins. The min places the grid's bottom, and for each min the scale places its top.
template <Coding kCoding>
void search_scales_and_mins(SearchedGroups<kCoding>& all_groups, Fields<kCoding>& block) {
    constexpr float kLargest = 63;
    constexpr Trials kMins{.fewer = 3, .more = 1};
    constexpr Trials kScales{.fewer = 2, .more = 1};
    const auto storable = [](Lanes count) { return clamp(count, all(0), all(kLargest)); };
    const auto depth = [](const auto& groups) { return -groups.lowest(); };
    const auto covering_scale = [](const auto& groups, Lanes min) { return (groups.highest() + min) / groups.kTop; };

    const float min_step = step_to_reach(all_groups, kLargest - kMins.more, depth);
    const float step = step_to_reach(all_groups, kLargest - kScales.more, [&](const auto& groups) {
        return covering_scale(groups, min_step * steps_to_cover(depth(groups), min_step, kLargest));
    });
    for (Groups<kCoding>& groups : all_groups) {
        // The mins tried span at least a level, so that beside an outlier one of them puts a level on the rest.
        const Lanes spacing = covering_scale(groups, depth(groups)) / kMins.count();
        const Lanes stride = greater(all(1), nearest_whole(storable(divide_or_zero(spacing, all(min_step)))));
        const Lanes covering_mins = steps_to_cover(depth(groups), min_step, kLargest);
        kMins.for_each([&](float min_change) {
            const Lanes min = min_step * storable(covering_mins + stride * min_change);
            const Lanes covering_scales = steps_to_cover(covering_scale(groups, min), step, kLargest);
            kScales.for_each([&](float change) { groups.consider({step * storable(covering_scales + change), min}); });
        });
    }
    write_fields<kCoding>(all_groups, step, min_step, block);
}

/// The fields for `kSearchValues` finite values.
template <Coding kCoding>
SearchedBlocks<kCoding> search(const float* values) {
    SearchedGroups<kCoding> all_groups;
    for (size_t i = 0; i < all_groups.size(); ++i) all_groups[i].load(values + i * kLanes * kCoding.group);
    SearchedBlocks<kCoding> blocks;
    if constexpr (!kCoding.has_scales()) {
        search_steps<kCoding>(all_groups, blocks);
    } else if constexpr (kCoding.has_mins) {
        search_scales_and_mins<kCoding>(all_groups, blocks.front());
    } else {
        search_scales<kCoding>(all_groups, blocks.front());
    }
    return blocks;
}

}  // namespace quern::format
