#include "scheduler/token_budget.h"

#include <algorithm>
#include <numeric>

#include "base/rounding.h"

namespace quern {

std::vector<int> share_tokens(std::span<const Demand> demands, int budget) {
    std::vector<int> shares(demands.size());
    const auto give = [&](size_t job, int most) {
        const int more = std::min(most, demands[job].ready - shares[job]);
        shares[job] += more;
        budget -= more;
    };
    std::vector<size_t> prompts;
    for (size_t job = 0; job < demands.size(); ++job)
        demands[job].unread == 1 ? give(job, budget) : prompts.push_back(job);
    if (!prompts.empty()) give(prompts.front(), divide_up(budget, 2));
    std::ranges::stable_sort(prompts, {}, [&](size_t job) { return demands[job].awaited; });
    for (const size_t job : prompts) give(job, budget);
    return shares;
}

}  // namespace quern
