#pragma once

#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace quern {

/// Deals so many things out in proportion to some shares, of which not all are zero.
inline std::vector<int> deal_in_proportion(int things, std::span<const double> shares) {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    std::vector<int> counts;
    double so_far = 0;
    for (int dealt = 0; const double share : shares) {
        so_far += share;
        counts.push_back(static_cast<int>(std::lround(things * so_far / total)) - dealt);
        dealt += counts.back();
    }
    return counts;
}

}  // namespace quern
