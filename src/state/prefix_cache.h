#pragma once

#include <chrono>
#include <list>
#include <utility>

#include "state/sequence.h"

namespace quern {

/// Of the sequences that it is shown, finds the one that saves most of the work on a prefix.
class BestSource {
public:
    explicit BestSource(const Prefix& prefix) : prefix_(prefix) {}

    void consider(const Sequence& sequence);

    /// Null if none shares anything. Even one that can resume nowhere tells where the prefix branches off.
    const Sequence* sequence() const { return best_; }
    int resumable_length() const { return lengths_.first; }

private:
    Prefix prefix_;
    const Sequence* best_ = nullptr;
    std::pair<int, int> lengths_{};  // resumable, then shared
};

/// Keeps sequences that are no longer being computed, for later ones to fork. Since forks share pages and slots, the
/// entries form a prefix tree in all but name, and the rule for where each kind of state can resume stays in Sequence.
class PrefixCache {
public:
    using Time = std::chrono::steady_clock::time_point;

    /// Every search reads the start of each entry.
    static constexpr size_t kMostEntries = 1024;

    struct Entry {
        Sequence sequence;
        Time used;
    };

    /// Least recently used first.
    const std::list<Entry>& entries() const { return entries_; }

    /// Drops the entries that this one can stand in for.
    void keep(Sequence sequence, Time now);
    /// Gives up a little of the least recently used entry, which must exist: a spare snapshot, or its end.
    void shrink();
    void clear() { entries_.clear(); }

private:
    std::list<Entry> entries_;
};

}  // namespace quern
