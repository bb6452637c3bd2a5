#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/expert_bytes.h"
#include "backend/share.h"
#include "backend/step_watcher.h"

namespace quern {

namespace cpu {
class ThreadTeam;
}

struct CpuOptions {
    int threads = 1;
    std::string instruction_set;  ///< Empty for the fastest that the processor has.
    WatchInputs watch_inputs{};
    StepWatcher* step_watcher = nullptr;  ///< If set, it must outlive the back end.
    size_t expert_cache_bytes = 0;        ///< If not 0, experts stay on disk, and pass through this much memory.
    bool locks_weights = false;           ///< Those in memory are never swapped out.
    /// If set, it takes the place of `threads`. Back ends that share one must take turns.
    std::shared_ptr<cpu::ThreadTeam> team{};
    /// Gets the bytes of weights that are loaded so far, while the back end is made. It may throw to stop that.
    std::function<void(size_t bytes)> on_loaded{};
};

ExpertBytes measure_experts(const Graph& graph);

/// What the largest step works in: the arena, and the products' scratch memory.
size_t measure_cpu_work(const Graph& graph, BatchLimits limits);
/// Fills in the sizes of the capacity's pages and slots.
void measure_cpu_state(const Graph& graph, Capacity& capacity);
/// The one that a choice in `CpuOptions` stands for. Results can differ in their last bits from one to another.
std::string chosen_instruction_set(const std::string& choice);

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const Capacity& capacity, const CpuOptions& options);
std::unique_ptr<Share> make_cpu_share(const Graph& graph, const Capacity& capacity, const CpuOptions& options,
                                      Channels channels);

}  // namespace quern
