#pragma once

#include <functional>

#include "backend/kv_type.h"
#include "base/view.h"
#include "graph/memory_plan.h"
#include "state/batch.h"

namespace quern {

/// What a back end must make room for when it loads a graph.
struct Capacity {
    BatchLimits batch;
    StateLayout state;
    KvType kv_type{};
};

/// Sees each row that one matrix multiplies, in the order of the batch's rows, on one thread at a time. The watchers of
/// different matrices may run at once. What one throws fails the step.
using InputWatcher = std::function<void(std::span<const float> row)>;
/// Asked at load for each multiplied matrix. It may return no watcher.
using WatchInputs = std::function<InputWatcher(const Tensor& matrix)>;

/// The bytes of a back end's pages and slots, in its own layout, and of the sizes in its StateLayout.
class PageStorage {
public:
    virtual ~PageStorage() = default;

    virtual void read(PageRef page, std::span<std::byte> bytes) const = 0;
    virtual void write(PageRef page, std::span<const std::byte> bytes) = 0;
    /// Gives a free page's memory back to the system.
    virtual void discard(PageRef page) = 0;
};

/// What a cache of experts has done. A use is one expert's part in one step.
struct ExpertCounts {
    int64_t uses = 0;
    int64_t hits = 0;           ///< The uses that had no read of their own.
    int64_t reads = 0;          ///< Guesses included.
    int64_t guesses = 0;        ///< At experts that it lacked, whether or not they were then read.
    int64_t right_guesses = 0;  ///< Among those.
};

/// Runs one graph. It owns its copy of the weights, the activations and the bytes of every page and slot.
class Backend {
public:
    virtual ~Backend() = default;

    /// Stores the batch's state, and returns the output's wanted rows. They last until the next call.
    virtual ConstView run(const Batch& batch) = 0;
    /// The rows of one of the graph's exports, from the last step, which must have had rows of that kind.
    virtual ConstView exported(int index) = 0;
    virtual ExpertCounts expert_counts() const { return {}; }
    /// To no more than it was made with.
    virtual void resize_expert_cache(size_t /*bytes*/) {}
    /// Null if its state has no form in bytes.
    virtual PageStorage* storage() { return nullptr; }
};

}  // namespace quern
