#include "state/layout.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/rounding.h"
#include "graph/predictor.h"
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

StateAmount& StateAmount::operator+=(const StateAmount& other) {
    pages.resize(std::max(pages.size(), other.pages.size()));
    for (size_t group = 0; group < other.pages.size(); ++group) pages[group] += other.pages[group];
    slots += other.slots;
    patch_bytes += other.patch_bytes;
    return *this;
}

StateLayout StateLayout::of(const Graph& graph, const StateLimits& limits) {
    StateLayout layout;
    layout.snapshots = limits.snapshots;
    layout.drafts_have_cache = predictor_has_cache(graph);
    StateLimits one_sequence = limits;
    one_sequence.sequences = 1;
    for (const CacheSpec& cache : graph.caches) {
        const auto group = std::ranges::find_if(layout.groups, [&](const Group& other) {
            return other.of == cache.of && other.window == cache.window && other.is_chunked == cache.is_chunked &&
                   other.sees_ahead == cache.sees_ahead;
        });
        layout.group_of_cache.push_back(static_cast<int>(group - layout.groups.begin()));
        if (group != layout.groups.end()) continue;
        layout.groups.push_back({cache.of, cache.window, count_pages(cache, limits), count_pages(cache, one_sequence),
                                 cache.is_chunked, cache.sees_ahead});
    }
    // Besides the snapshots, a step may read one slot and write another.
    if (!graph.slots.empty()) layout.slots = for_all_sequences(limits.snapshots + 2, limits) + limits.tentative;
    return layout;
}

bool StateLayout::needs_snapshots() const {
    return slots > 0 || std::ranges::any_of(groups, [](const Group& group) { return group.window > 0; });
}

bool StateLayout::sees_ahead() const { return std::ranges::any_of(groups, &Group::sees_ahead); }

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

StateAmount StateLayout::amount_for(int length, int batch, int shared) const {
    StateAmount amount{.slots = slots > 0 ? 2 : 0};
    for (const Group& group : groups) {
        const int64_t own = group.window > 0
                                ? std::min(pages_for(length), pages_for(group.window) + pages_for(batch) + 1)
                                : pages_for(length) - shared / kPagePositions;
        amount.pages.push_back(group.of == CacheSpec::Of::Sequence ? own + 1 : 0);
    }
    return amount;
}

StateAmount StateLayout::whole() const {
    StateAmount amount{.slots = slots};
    for (const Group& group : groups) amount.pages.push_back(group.pages);
    return amount;
}

bool StateLayout::holds(const StateAmount& amount) const {
    for (size_t group = 0; group < amount.pages.size(); ++group) {
        if (amount.pages[group] > groups[group].pages) return false;
    }
    return amount.slots <= slots;
}

size_t StateLayout::bytes_of(const StateAmount& amount) const {
    size_t bytes = amount.slots * slot_bytes + amount.patch_bytes;
    for (size_t group = 0; group < amount.pages.size(); ++group)
        bytes += amount.pages[group] * groups[group].page_bytes;
    return bytes;
}

}  // namespace quern
