#pragma once

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/placement.h"

namespace quern {

/// By device. Also fills in the sizes of the capacity's pages and slots, each of which is all devices' parts in order.
std::vector<Footprint> measure_split(const Graph& graph, const Placement& placement, Capacity& capacity);

/// For a placement that uses a GPU.
std::unique_ptr<Backend> make_split_backend(const Graph& graph, const Placement& placement, const Capacity& capacity,
                                            const CpuOptions& options);

}  // namespace quern
