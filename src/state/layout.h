#pragma once

#include <cstdint>
#include <vector>

#include "graph/memory_plan.h"

namespace quern {

/// How many earlier lengths a lone conversation keeps as places to go back to.
constexpr int kUsualSnapshots = 4;

/// The most that the state must ever hold.
struct StateLimits {
    BatchLimits batch;
    int context = 0;
    int sequences = 1;
    int images = 0;                   ///< For each sequence.
    int snapshots = kUsualSnapshots;  ///< Likewise.
    int tentative = 0;                ///< Tokens of one step, over all its sequences, that may be taken back.
};

/// So much of each kind of state.
struct StateAmount {
    StateAmount& operator+=(const StateAmount& other);

    std::vector<int64_t> pages{};  ///< By group. Those past the end have none.
    int64_t slots = 0;
    size_t patch_bytes = 0;  ///< Images are found by their patches, so those are kept too.
};

/// A graph's state as counts of pages, on which the manager and the back end agree.
struct StateLayout {
    /// Leaves the sizes in bytes to the back end.
    static StateLayout of(const Graph& graph, const StateLimits& limits);

    /// Whether some of the state can go back only to a snapshot.
    bool needs_snapshots() const;
    /// Whether a sequence must be computed whole, in one step.
    bool sees_ahead() const;
    /// The index of the group that holds images, which must exist.
    int image_group() const;

    /// Lets each kind of state fill this many bytes, however many sequences that takes.
    void size_for(size_t bytes);
    /// The most that a sequence with no snapshots or images holds on its way to `length`, in steps of up to `batch`,
    /// less what it saves by having `shared` tokens in common with another.
    StateAmount amount_for(int length, int batch, int shared = 0) const;
    /// All that there is room for.
    StateAmount whole() const;
    bool holds(const StateAmount& amount) const;
    size_t bytes_of(const StateAmount& amount) const;
    /// `group` may be PageRef::kSlots.
    size_t page_bytes(int group) const { return group < 0 ? slot_bytes : groups[group].page_bytes; }

    /// Caches whose rows come and go together. One page holds its positions for all of them.
    struct Group {
        CacheSpec::Of of = CacheSpec::Of::Sequence;
        int window = 0;
        int pages = 0;
        int pages_in_sight = 0;   ///< The most that one sequence attends to.
        bool is_chunked = false;  ///< Then it keeps what a sliding window would, and shows less of that.
        bool sees_ahead = false;
        size_t page_bytes = 0;
    };
    std::vector<Group> groups;
    std::vector<int> group_of_cache;
    /// A slot holds all the recurrent state of one sequence at one length. 0 for a graph that has none.
    int slots = 0;
    size_t slot_bytes = 0;
    int snapshots = kUsualSnapshots;  ///< The most that a sequence keeps.
    bool drafts_have_cache = false;   ///< A predictor fills caches of its own.
};

}  // namespace quern
