#include "engine/balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace quern {

Deal balance(std::span<const double> layer_bytes, std::span<const double> rooms, std::span<const double> taken,
             double overhead) {
    const auto fill_up_to = [&](double fullness) -> std::optional<Deal> {
        Deal deal{std::vector<int>(rooms.size()), fullness};
        size_t next = 0;
        for (size_t gpu = 0; gpu < rooms.size(); ++gpu) {
            // A byte is added, so that even a full GPU has a fullness.
            double left = fullness * (rooms[gpu] + 1) - taken[gpu] - overhead;
            if (left < 0 && taken[gpu] > 0) return std::nullopt;
            for (; next < layer_bytes.size() && layer_bytes[next] <= left; ++deal.counts[gpu])
                left -= layer_bytes[next++];
        }
        return next == layer_bytes.size() ? std::optional(deal) : std::nullopt;
    };
    double too_little = 0;
    double enough = 1;
    while (!fill_up_to(enough)) enough *= 2;
    constexpr int kHalvings = 24;
    for (int i = 0; i < kHalvings; ++i) {
        const double middle = std::midpoint(too_little, enough);
        (fill_up_to(middle) ? enough : too_little) = middle;
    }
    return *fill_up_to(enough);
}

std::vector<int> deal_in_proportion(int layers, std::span<const double> shares) {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    std::vector<int> counts;
    double so_far = 0;
    for (int dealt = 0; const double share : shares) {
        so_far += share;
        counts.push_back(static_cast<int>(std::lround(layers * so_far / total)) - dealt);
        dealt += counts.back();
    }
    return counts;
}

}  // namespace quern
