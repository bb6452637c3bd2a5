#include "state/layout.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/rounding.h"
#include "state/page_pool.h"

namespace quern {

namespace {

int64_t pages_for(int positions) { return divide_up(positions, kPagePositions); }

int for_all_sequences(int64_t each, const StateLimits& limits) {
    if (each > std::numeric_limits<int>::max() / limits.sequences)
        fail("{} sequences of {} tokens are too many; lower -c", limits.sequences, limits.context);
    return static_cast<int>(each * limits.sequences);
}

int count_pages(const CacheSpec& cache, const StateLimits& limits) {
    if (cache.of == CacheSpec::Of::Tower) return static_cast<int>(pages_for(limits.batch.patches));
    if (cache.of == CacheSpec::Of::Image)
        return for_all_sequences(pages_for(limits.batch.patches) * limits.images, limits);
    int64_t pages = pages_for(limits.context);
    if (cache.window > 0) {
        // A window, which may straddle one more page, for the sequence's end and for each snapshot.
        pages = std::min(pages, (1 + kMostSnapshots) * (pages_for(cache.window) + 1) + pages_for(limits.batch.rows));
    }
    return for_all_sequences(pages + 1, limits);  // one to copy a shared page to
}

}  // namespace

StateLayout StateLayout::of(const Graph& graph, const StateLimits& limits) {
    StateLayout layout;
    for (const CacheSpec& cache : graph.caches) {
        const auto group = std::ranges::find_if(
            layout.groups, [&](const Group& other) { return other.of == cache.of && other.window == cache.window; });
        layout.group_of_cache.push_back(static_cast<int>(group - layout.groups.begin()));
        if (group == layout.groups.end()) layout.groups.push_back({cache.of, cache.window, count_pages(cache, limits)});
    }
    // Besides the snapshots, a step may read one slot and write another.
    if (!graph.slots.empty()) layout.slots = for_all_sequences(kMostSnapshots + 2, limits);
    return layout;
}

}  // namespace quern
