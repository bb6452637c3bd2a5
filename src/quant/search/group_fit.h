// Measures how well a grid of levels fits a group of values, and improves the grid by least squares. Each lane
// holds one group.
#pragma once

#include <array>
#include <limits>

#include "quant/search/lanes.h"

namespace quern::format {
namespace {

/// The values  scale * level - min.
struct Grid {
    Lanes scale{};
    Lanes min{};
};

/// The levels are the whole numbers from `kLowest` to `kHighest`, and a code is its level plus `kZero`.
template <int kLowest, int kHighest, int kZero>
class EvenLevels {
public:
    static constexpr float kBottom = kLowest;
    static constexpr float kTop = kHighest;

    Lanes nearest(Lanes x) const { return nearest_whole(clamp(x, bottom_, top_)); }
    IntLanes nearest_code(Lanes x) const { return truncated(nearest(x)) + kZero; }

private:
    // Against constants, GCC compares and blends instead of using the min and max instructions.
    Lanes bottom_ = all(kBottom);
    Lanes top_ = all(kTop);
};

/// The levels are a rising list of whole numbers, and a code is a place in it.
template <auto kList>
class ListedLevels {
public:
    static constexpr float kBottom = kList.front();
    static constexpr float kTop = kList.back();

    Lanes nearest(Lanes x) const { return look_up<Lanes>(kLevels, x); }
    IntLanes nearest_code(Lanes x) const { return look_up<IntLanes>(kCodes, x); }

private:
    // The nearest level changes only at multiples of a half, so the tables have an entry for each half.
    static constexpr int kHalves = 2 * (kList.back() - kList.front()) + 1;
    static constexpr auto kCodes = [] {
        std::array<int, kHalves> codes{};
        for (int half = 0, code = 0; half < kHalves; ++half) {
            if (code + 1 < std::ssize(kList) && half + 2 * kList.front() >= kList[code] + kList[code + 1]) ++code;
            codes[half] = code;
        }
        return codes;
    }();
    static constexpr auto kLevels = [] {
        std::array<float, kHalves> levels{};
        for (int half = 0; half < kHalves; ++half) levels[half] = kList[kCodes[half]];
        return levels;
    }();

    template <class Result>
    Result look_up(const auto& table, Lanes x) const {
        const IntLanes at = truncated(2 * (clamp(x, bottom_, top_) - bottom_));
        return by_lane<Result>([&](int lane) { return table[at[lane]]; });
    }

    Lanes bottom_ = all(kBottom);
    Lanes top_ = all(kTop);
};

/// The grid with the least error of those offered.
struct BestGrid {
    Grid grid;
    Lanes error = all(std::numeric_limits<float>::infinity());

    void offer(const Grid& other, Lanes other_error) {
        const auto is_better = other_error < error;
        error = is_better ? other_error : error;
        grid = {is_better ? other.scale : grid.scale, is_better ? other.min : grid.min};
    }
};

/// Sums over a group, each term times its value's weight. A miss is a value less the point that stands for it.
struct Moments {
    Lanes ones{};
    Lanes levels{};
    Lanes squared_levels{};
    Lanes misses{};
    Lanes squared_misses{};
    Lanes misses_by_levels{};
};

/// Solves  [aa ab; ab bb] (x, y) = (a, b).  If that is ill-conditioned, y is zero.
inline std::array<Lanes, 2> solve(Lanes aa, Lanes ab, Lanes bb, Lanes a, Lanes b) {
    const Lanes slope = divide_or_zero(ab, aa);
    const Lanes rest = bb - slope * ab;
    const Lanes y = rest > 1e-4F * bb ? divide_or_zero(b - slope * a, rest) : Lanes{};
    return {divide_or_zero(a, aa) - slope * y, y};
}

/// Adjacent groups of `kSize` values, one in each lane. Their error is the sum of weight * miss^2.
template <class Levels, int kSize, bool kHasMins>
class Groups {
public:
    void load(const float* values, const float* weights) {
        for (int i = 0; i < kSize; ++i) {
            values_[i] = clamp(by_lane([&](int lane) { return values[lane * kSize + i]; }), all(-kLimit), all(kLimit));
            weights_[i] = by_lane([&](int lane) { return weights[lane * kSize + i]; });
            lowest_ = lesser(lowest_, values_[i]);
            highest_ = greater(highest_, values_[i]);
        }
    }

    Lanes lowest() const { return lowest_; }
    Lanes highest() const { return highest_; }
    /// The value of greatest magnitude.
    Lanes extreme() const { return highest_ > -lowest_ ? highest_ : lowest_; }

    Lanes error(const Grid& grid) const {
        Lanes error{};
        for_each_miss(grid, [&](Lanes weight, Lanes /*level*/, Lanes miss) { error += weight * miss * miss; });
        return error;
    }

    Moments moments(const Grid& grid) const {
        Moments sums;
        for_each_miss(grid, [&](Lanes weight, Lanes level, Lanes miss) {
            const Lanes weighted_level = weight * level;
            const Lanes weighted_miss = weight * miss;
            sums.squared_levels += weighted_level * level;
            sums.squared_misses += weighted_miss * miss;
            sums.misses_by_levels += weighted_miss * level;
            if constexpr (kHasMins) {
                sums.ones += weight;
                sums.levels += weighted_level;
                sums.misses += weighted_miss;
            }
        });
        return sums;
    }

    /// Gives each value its nearest level on `grid`, and offers the grid that suits those levels best.
    void offer_refitted(const Grid& grid, BestGrid& best) const {
        const Moments sums = moments(grid);
        const auto [stretch, lift] =
            solve(sums.squared_levels, sums.levels, sums.ones, sums.misses_by_levels, sums.misses);
        best.offer({grid.scale + stretch, grid.min - lift},
                   sums.squared_misses - stretch * sums.misses_by_levels - lift * sums.misses);
    }

    /// Writes the codes, group by group.
    void write_codes(const Grid& grid, uint8_t* codes) const {
        const Lanes inverse = inverse_scale(grid);
        for (int i = 0; i < kSize; ++i) {
            const IntLanes code = levels_.nearest_code(shifted(i, grid) * inverse);
#pragma GCC unroll 8
            for (int lane = 0; lane < kLanes; ++lane) codes[lane * kSize + i] = static_cast<uint8_t>(code[lane]);
        }
    }

private:
    /// No block reaches this far, and squares of it stay finite.
    static constexpr float kLimit = 1e9F;

    /// Zero for a scale so small that its inverse could be infinite.
    static Lanes inverse_scale(const Grid& grid) { return magnitude(grid.scale) > 1e-20F ? 1 / grid.scale : Lanes{}; }

    Lanes shifted(int i, const Grid& grid) const { return kHasMins ? values_[i] + grid.min : values_[i]; }

    void for_each_miss(const Grid& grid, auto visit) const {
        const Lanes inverse = inverse_scale(grid);
        for (int i = 0; i < kSize; ++i) {
            const Lanes value = shifted(i, grid);
            const Lanes level = levels_.nearest(value * inverse);
            visit(weights_[i], level, value - grid.scale * level);
        }
    }

    std::array<Lanes, kSize> values_;
    std::array<Lanes, kSize> weights_;
    Lanes lowest_ = all(kLimit);
    Lanes highest_ = all(-kLimit);
    Levels levels_;
};

}  // namespace
}  // namespace quern::format
