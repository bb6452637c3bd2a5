#pragma once

#include <algorithm>
#include <limits>

namespace quern::grammar {

constexpr int kUnbounded = std::numeric_limits<int>::max();

/// How many of something there may be.
struct Count {
    int least = 0;
    int most = kUnbounded;

    bool operator==(const Count&) const = default;
    Count operator&(Count other) const { return {std::max(least, other.least), std::min(most, other.most)}; }

    bool is_possible() const { return least <= most; }
    bool allows(size_t count) const { return count >= size_t(least) && count <= size_t(most); }
    /// How many more there may be.
    Count after(int count) const { return {std::max(least - count, 0), most == kUnbounded ? most : most - count}; }
    /// One more than `count`, which need not grow once no bound can tell the difference.
    int next(int count) const { return most == kUnbounded && count >= least ? count : count + 1; }
};

}  // namespace quern::grammar
