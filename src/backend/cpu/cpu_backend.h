#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/step_watcher.h"

namespace quern {

struct CpuOptions {
    int threads = 1;
    std::string instruction_set;  ///< Empty for the fastest that the processor has.
    WatchInputs watch_inputs{};
    StepWatcher* step_watcher = nullptr;  ///< If set, it must outlive the back end.
};

std::unique_ptr<Backend> make_cpu_backend(const Graph& graph, const Capacity& capacity, const CpuOptions& options);

}  // namespace quern
