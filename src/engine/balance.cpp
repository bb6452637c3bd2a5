#include "engine/balance.h"

#include <algorithm>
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

bool raise_while(int& amount, int most, const std::function<bool()>& fits) {
    int fitting = amount;
    for (int too_much = most + 1, next = most; fitting + 1 < too_much; next = std::midpoint(fitting, too_much)) {
        amount = next;
        (fits() ? fitting : too_much) = next;
    }
    amount = fitting;
    return amount >= most;
}

}  // namespace quern
