#include "state/prefix_cache.h"

#include <algorithm>

namespace quern {

void BestSource::consider(const Sequence& sequence) {
    const int shared = sequence.shared_length(prefix_);
    if (const std::pair lengths(sequence.resumable_length(shared), shared); lengths > lengths_) {
        best_ = &sequence;
        lengths_ = lengths;
    }
}

void PrefixCache::keep(Sequence sequence, Time now) {
    if (sequence.length() == 0) return;
    entries_.remove_if([&](const Entry& entry) { return sequence.covers(entry.sequence); });
    const auto longer =
        std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.sequence.covers(sequence); });
    if (longer != entries_.end()) {
        longer->used = now;
        entries_.splice(entries_.end(), entries_, longer);
        return;
    }
    if (entries_.size() == kMostEntries) entries_.pop_front();
    entries_.push_back({std::move(sequence), now});
}

void PrefixCache::shrink() {
    Sequence& oldest = entries_.front().sequence;
    if (oldest.has_spare_snapshot()) {
        oldest.drop_snapshot();
        return;
    }
    const int last_page_start = (oldest.length() - 1) / kPagePositions * kPagePositions;
    if (oldest.truncate(std::max(last_page_start, oldest.last_snapshot_before(oldest.length()))) == 0)
        entries_.pop_front();
}

}  // namespace quern
