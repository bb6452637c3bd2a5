// Chooses the steps, scales, mins and codes of quantized blocks, for the least weighted squared error.
//
// First each group finds the grid that it would have if any could be stored. It tries grids that are a little narrower
// or wider than its values, which trades clipping for resolution, and refits each by least squares. Where a block is
// one group, that grid is only rounded to F16. Where groups share a step, each then tries the storable grids around its
// ideal one, so nothing is rounded afterwards: the error measured is the error that a reader gets.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "base/half.h"
#include "quant/search/group_fit.h"
#include "quant/search/search.h"

namespace quern::format {
namespace {

/// How a type divides its values.
struct Grouping {
    int size;  ///< Of a group, whose values share a grid.
    /// The multiples of the block's step that a group's scale can be, and likewise its min. Both are 0 if each group is
    /// a block.
    int least_scale = 0;
    int most_scale = 0;
    bool has_mins = false;
};

/// `count` evenly spaced numbers.
struct Sweep {
    float first = 0;
    float last = 0;
    int count = 1;

    void for_each(auto visit) const {
        const float spacing = count > 1 ? (last - first) / static_cast<float>(count - 1) : 0;
        for (int i = 0; i < count; ++i) visit(first + spacing * static_cast<float>(i));
    }
};

inline constexpr Sweep kNone{.count = 0};

/// The changes to try to a whole number.
struct Window {
    int fewer = 0;
    int more = 0;

    int count() const { return fewer + 1 + more; }
    void for_each(auto visit) const {
        for (int change = -fewer; change <= more; ++change) visit(static_cast<float>(change));
    }
};

/// Which grids to try.
struct Trials {
    /// How far beyond the bottom and the top level to put a group's outermost values, in levels. With mins, every pair
    /// is tried. Without, the extreme value goes to one end or the other.
    Sweep below{};
    Sweep above{};
    Window scales{};
    Window mins{};
    /// How often the shared steps are refitted, and the storable grids tried again.
    int step_refits = 0;
};

/// The nearest finite F16. Subnormal ones are so coarse that falling short would clip, so those round away from zero.
inline float covering_half(float value) {
    const float size = std::min(std::abs(value), kLargestHalf);
    const uint16_t nearest = float_to_half(size);
    const bool falls_short = size < 0x1p-14F && half_to_float(nearest) < size;
    return std::copysign(half_to_float(nearest + (falls_short ? 1 : 0)), value);
}

template <class Levels, Grouping kGrouping>
class GridSearch {
public:
    GridSearch(const float* values, const float* weights, const Trials& trials) : trials_(trials) {
        for (int i = 0; i < kSets; ++i) groups_[i].load(values + i * kSetValues, weights + i * kSetValues);
    }

    Fields run() const {
        Grids ideal;
        for (int i = 0; i < kSets; ++i) ideal[i] = ideal_grid(groups_[i]);
        Fields fields;
        const Grids stored = kSharesSteps ? store_shared_steps(ideal, fields) : store_own_steps(ideal, fields);
        for (int i = 0; i < kSets; ++i) groups_[i].write_codes(stored[i], &fields.codes[i * kSetValues]);
        return fields;
    }

private:
    static constexpr bool kHasMins = kGrouping.has_mins;
    static constexpr float kLeastScale = kGrouping.least_scale;
    static constexpr float kMostScale = kGrouping.most_scale;
    static constexpr bool kSharesSteps = kMostScale > 0;
    using Set = Groups<Levels, kGrouping.size, kHasMins>;
    static constexpr int kSetValues = kLanes * kGrouping.size;
    static constexpr int kSets = kSearchValues / kSetValues;
    using Grids = std::array<Grid, kSets>;

    /// A block's grids, as whole multiples of its steps.
    struct Shared {
        float step = 0;
        float min_step = 0;
        Grids grids{};
        float error = 0;
    };

    Grid ideal_grid(const Set& groups) const {
        BestGrid best;
        if constexpr (kHasMins) {
            // A grid whose min is a multiple of a step cannot start above zero.
            const Lanes lowest = kSharesSteps ? lesser(groups.lowest(), Lanes{}) : groups.lowest();
            trials_.below.for_each([&](float below) {
                trials_.above.for_each([&](float above) {
                    const Lanes scale = (groups.highest() - lowest) / (Levels::kTop + below + above);
                    groups.offer_refitted({scale, -lowest - below * scale}, best);
                });
            });
        } else {
            const auto put_extreme_at = [&](float level) { groups.offer_refitted({groups.extreme() / level}, best); };
            trials_.below.for_each([&](float below) { put_extreme_at(Levels::kBottom - below); });
            trials_.above.for_each([&](float above) { put_extreme_at(Levels::kTop + above); });
        }
        groups.offer_refitted(Grid(best.grid), best);
        return best.grid;
    }

    static Grids store_own_steps(Grids grids, Fields& fields) {
        for (int block = 0; block < kSets * kLanes; ++block) {
            Grid& grid = grids[block / kLanes];
            const int lane = block % kLanes;
            fields.steps[block] = float_to_half(grid.scale[lane] = covering_half(grid.scale[lane]));
            if (kHasMins) fields.min_steps[block] = float_to_half(grid.min[lane] = covering_half(grid.min[lane]));
        }
        return grids;
    }

    Grids store_shared_steps(const Grids& ideal, Fields& fields) const {
        float scale = 0;
        float min = 0;
        for (const Grid& grid : ideal) {
            for (int lane = 0; lane < kLanes; ++lane) {
                if (std::abs(grid.scale[lane]) > std::abs(scale)) scale = grid.scale[lane];
                min = std::max(min, grid.min[lane]);
            }
        }
        const auto room = static_cast<float>(trials_.scales.more - trials_.scales.fewer);
        const float farthest = kLeastScale < 0 ? kLeastScale + room : kMostScale - room;
        Shared best = share(scale / farthest, min / kMostScale, ideal);
        for (int i = 0; i < trials_.step_refits; ++i) {
            const Shared refitted = refit_steps(best);
            if (refitted.error >= best.error) break;
            best = refitted;
        }

        fields.steps[0] = float_to_half(best.step);
        fields.min_steps[0] = float_to_half(best.min_step);
        for (int i = 0; i < kSets; ++i) {
            const Lanes scales = multiples(best.grids[i].scale, best.step);
            const Lanes mins = multiples(best.grids[i].min, best.min_step);
            for (int lane = 0; lane < kLanes; ++lane) {
                fields.scales[i * kLanes + lane] = static_cast<int8_t>(scales[lane]);
                fields.mins[i * kLanes + lane] = static_cast<uint8_t>(mins[lane]);
            }
        }
        return best.grids;
    }

    static Lanes storable(Lanes count) { return clamp(count, all(kLeastScale), all(kMostScale)); }
    static Lanes multiples(Lanes size, float step) { return nearest_whole(storable(divide_or_zero(size, all(step)))); }

    /// The best storable grids near `wanted`.
    Shared share(float step, float min_step, const Grids& wanted) const {
        Shared shared{covering_half(step), covering_half(min_step)};
        for (int i = 0; i < kSets; ++i) {
            const BestGrid best = storable_grid(groups_[i], shared.step, shared.min_step, wanted[i]);
            shared.grids[i] = best.grid;
            add_lanes(best.error, shared.error);
        }
        return shared;
    }

    BestGrid storable_grid(const Set& groups, float step, float min_step, const Grid& wanted) const {
        BestGrid best;
        const auto try_scales = [&](Lanes scale, Lanes min) {
            const Lanes nearest = multiples(scale, step);
            const Lanes outwards = nearest < 0 ? all(-1) : all(1);
            trials_.scales.for_each([&](float change) {
                const Grid grid{step * storable(nearest + outwards * change), min};
                best.offer(grid, groups.error(grid));
            });
        };
        if constexpr (kHasMins) {
            // The mins tried span at least a level, so that beside an outlier one of them puts a level on the rest.
            const Lanes stride =
                greater(all(1), multiples(wanted.scale / static_cast<float>(trials_.mins.count()), min_step));
            const Lanes nearest = multiples(wanted.min, min_step);
            trials_.mins.for_each([&](float change) {
                const Lanes min = min_step * storable(nearest + stride * change);
                try_scales(wanted.scale + (min - wanted.min) / Levels::kTop, min);  // which keeps the top in place
            });
        } else {
            try_scales(wanted.scale, Lanes{});
        }
        return best;
    }

    /// Stretches both steps to suit the present levels best, and searches again from there.
    Shared refit_steps(const Shared& shared) const {
        std::array<float, 5> terms{};
        for (int i = 0; i < kSets; ++i) {
            const auto [scale, min] = shared.grids[i];
            const Moments sums = groups_[i].moments(shared.grids[i]);
            add_lanes(scale * scale * sums.squared_levels, terms[0]);
            add_lanes(-scale * min * sums.levels, terms[1]);
            add_lanes(min * min * sums.ones, terms[2]);
            add_lanes(scale * sums.misses_by_levels, terms[3]);
            add_lanes(-min * sums.misses, terms[4]);
        }
        const auto [stretch, min_stretch] =
            solve(all(terms[0]), all(terms[1]), all(terms[2]), all(terms[3]), all(terms[4]));
        Grids wanted = shared.grids;
        for (Grid& grid : wanted) grid = {grid.scale * (1 + stretch), grid.min * (1 + min_stretch)};
        return share(shared.step * (1 + stretch[0]), shared.min_step * (1 + min_stretch[0]), wanted);
    }

    std::array<Set, kSets> groups_;
    Trials trials_;
};

}  // namespace
}  // namespace quern::format
