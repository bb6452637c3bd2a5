#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/kv_pages.h"
#include "backend/cpu/packed_matrix.h"

namespace quern::cpu {

/// What lasts from load to unload, and is shared by every routine.
struct Resources {
    Kernels kernels;
    PackedWeights weights;
    KvPages pages;
    std::vector<CacheSpec> caches;
    BatchLimits limits;
};

/// What a routine works on in one step, as one worker sees it.
struct Work {
    const Batch& batch;
    const RowSet& rows;  ///< Those of the node. Never empty.
    const std::vector<ConstView>& inputs;
    View output;
    std::byte* shared;  ///< Scratch memory for the whole team.
    float* own;         ///< Scratch memory for this worker.
};

/// A node, made ready to run on the team.
class Routine {
public:
    struct Scratch {
        size_t shared_bytes = 0;
        size_t own_floats = 0;
    };

    virtual ~Routine() = default;

    /// Enough for the largest batch.
    virtual Scratch scratch() const { return {}; }
    /// Every worker calls this. It ends with a `Worker::for_each`, so the output is whole when any worker returns.
    virtual void run(const Work& work, Worker& worker) const = 0;
};

// One for each op that computes. A routine keeps no Matrix that it has a packed copy of.
std::unique_ptr<Routine> make_routine(const op::Lookup& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Norm& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Linear& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Elementwise& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Angles& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Rotate& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Store& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::Attend& op, const Node& node, const Resources& resources);
std::unique_ptr<Routine> make_routine(const op::KeepWanted& op, const Node& node, const Resources& resources);

/// Applies a Norm to a row of `width` features.
void normalize(const Kernels& kernels, const op::Norm& norm, int width, const float* x, float* y);

}  // namespace quern::cpu
