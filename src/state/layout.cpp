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
        pages = std::min(pages, (1 + limits.snapshots) * (pages_for(cache.window) + 1) + pages_for(limits.batch.rows));
    }
    return for_all_sequences(pages + 1, limits);  // one to copy a shared page to
}

}  // namespace

StateLayout StateLayout::of(const Graph& graph, const StateLimits& limits) {
    StateLayout layout;
    layout.snapshots = limits.snapshots;
    for (const CacheSpec& cache : graph.caches) {
        const auto group = std::ranges::find_if(
            layout.groups, [&](const Group& other) { return other.of == cache.of && other.window == cache.window; });
        layout.group_of_cache.push_back(static_cast<int>(group - layout.groups.begin()));
        if (group == layout.groups.end()) layout.groups.push_back({cache.of, cache.window, count_pages(cache, limits)});
    }
    // Besides the snapshots, a step may read one slot and write another.
    if (!graph.slots.empty()) layout.slots = for_all_sequences(limits.snapshots + 2, limits);
    return layout;
}

bool StateLayout::needs_snapshots() const {
    return slots > 0 || std::ranges::any_of(groups, [](const Group& group) { return group.window > 0; });
}

int StateLayout::image_group() const {
    const auto group = std::ranges::find(groups, CacheSpec::Of::Image, &Group::of);
    QUERN_ASSERT(group != groups.end());
    return static_cast<int>(group - groups.begin());
}

void StateLayout::size_for(size_t bytes) {
    const auto fitting = [&](size_t each) {
        return static_cast<int>(std::clamp<size_t>(bytes / each, 1, std::numeric_limits<int>::max()));
    };
    for (Group& group : groups) {
        if (group.of != CacheSpec::Of::Tower) group.pages = fitting(group.page_bytes);
    }
    if (slots > 0) slots = fitting(slot_bytes);
}

size_t StateLayout::bytes_for(int length, int batch) const {
    size_t bytes = 2 * slot_bytes;
    for (const Group& group : groups) {
        if (group.of != CacheSpec::Of::Sequence) continue;
        const int64_t in_window = group.window > 0 ? pages_for(group.window) + pages_for(batch) + 1 : length;
        bytes += (std::min(pages_for(length), in_window) + 1) * group.page_bytes;
    }
    return bytes;
}

size_t StateLayout::shared_bytes(int length) const {
    size_t bytes = 0;
    for (const Group& group : groups) {
        if (group.of == CacheSpec::Of::Sequence && group.window == 0)
            bytes += length / kPagePositions * group.page_bytes;
    }
    return bytes;
}

}  // namespace quern
