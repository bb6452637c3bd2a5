#pragma once

#include <string>

#include "backend/backend.h"
#include "backend/step_watcher.h"
#include "engine/device_options.h"
#include "engine/drafting/draft_options.h"

namespace quern {

namespace mpi {
class Cluster;
}
namespace cpu {
class ThreadTeam;
}

struct EngineOptions {
    // For front ends to check.
    static constexpr int kMostThreads = 1024;
    static constexpr int kLongestContext = 1 << 24;
    static constexpr int kLargestBatch = 1 << 16;

    int threads = 0;    ///< 0 or less for one per available core.
    int context = 0;    ///< The longest sequence. 0 for what the model was trained for.
    int sequences = 1;  ///< State is sized for this many full sequences, and costs memory only as it fills.
    int batch = 512;    ///< The most tokens in one step.
    int images = 32;    ///< The most in one sequence. They too cost memory only when they are there.
    int snapshots = kUsualSnapshots;  ///< The most that one sequence keeps.
    /// If not 0, the bytes for weights, activations and state together. State is then sized by what is left, not by
    /// `sequences`, and the context is cut to what fits in it. Experts that do not fit stay on disk, and so they do
    /// without a budget if the machine's free memory cannot hold them.
    size_t memory = 0;
    KvType kv_type;
    DeviceOptions devices;        ///< With a GPU, `memory` is the host's part, and the context is cut only if it is 0.
    std::string instruction_set;  ///< Empty for the fastest.
    WatchInputs watch_inputs;     ///< Usually empty. Rows that no wanted logits or state depend on are not computed.
    StepWatcher* step_watcher = nullptr;  ///< If set, it must outlive the engine.
    DraftOptions draft;
    bool shares_budget = false;             ///< Other engines may take what this one's state leaves of it.
    bool locks_weights = false;             ///< Those in the host's memory are never swapped out.
    bool quantizes_at_load = false;         ///< Then experts cannot stay on disk, since each read would do that again.
    std::shared_ptr<cpu::ThreadTeam> team;  ///< Usually null. Engines that share one must take turns.
    /// If set, the model runs on its ranks, each with its own device and memory. It must outlive the plan and the
    /// engine.
    mpi::Cluster* cluster = nullptr;
    std::function<void(size_t bytes)> on_loaded;  ///< As in CpuOptions.
};

}  // namespace quern
