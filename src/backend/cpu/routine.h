#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "backend/cpu/packed_weights.h"
#include "backend/cpu/state_memory.h"
#include "backend/share.h"

namespace quern::cpu {

/// What lasts from load to unload, and is shared by every routine.
struct Resources {
    Kernels kernels;
    PackedWeights weights;
    StateMemory state;
    BatchLimits limits;
    WatchInputs watch_inputs;
    Channels channels;
    ExpertCache* expert_cache;  ///< Null if all experts are among the weights.

    InputWatcher watcher_of(const Matrix& matrix) const { return watch_inputs ? watch_inputs(*matrix) : nullptr; }
};

/// What a routine works on in one step, as one worker sees it.
struct Work {
    const Batch& batch;
    RowSet rows;  ///< Those of the node. Never empty.
    const std::vector<ConstView>& inputs;
    View output;
    std::byte* shared;  ///< Scratch memory for the whole team.
    float* own;         ///< Scratch memory for this worker. The next worker's is `own_floats` further on.
    size_t own_floats;
    ThreadTeam& team;

    int count() const { return static_cast<int>(rows.size()); }

    /// Shares a loop among the team. `task(mine, i)` is given this work as its own worker sees it.
    template <class Task>
    void for_each(int tasks, Task task) const {
        team.for_each(tasks, [&](int i, int worker) {
            Work mine = *this;
            mine.own += worker * own_floats;
            task(mine, i);
        });
    }
};

/// A node, made ready to run on the team.
class Routine {
public:
    struct Scratch {
        void cover(const Scratch& other) {
            shared_bytes = std::max(shared_bytes, other.shared_bytes);
            own_floats = std::max(own_floats, other.own_floats);
        }

        size_t shared_bytes = 0;
        size_t own_floats = 0;
    };

    virtual ~Routine() = default;

    /// Enough for the largest batch.
    virtual Scratch scratch() const { return {}; }
    virtual void run(const Work& work) const = 0;
};

// For the ops that share their work out. A routine keeps no Matrix that it has a packed copy of.
std::unique_ptr<Routine> make_routine(const op::Linear& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::HeadLinear& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Store& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Attend& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::AttendLatent& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Select& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Previous& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Convolve& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Scan& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Recur& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Experts& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_latent_store(int cache, const Resources& resources);
/// Tells the cache of experts which of them the weights in its one input choose.
std::unique_ptr<Routine> make_announcement(const op::Experts& op, ExpertCache& cache);

}  // namespace quern::cpu
