#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/expert_bytes.h"
#include "state/layout.h"
#include "state/page_pool.h"

namespace quern {

namespace cuda {
class Gpu;
using Gpus = std::vector<std::shared_ptr<const Gpu>>;
}  // namespace cuda

/// Where each node of a graph runs.
struct Placement {
    static constexpr int kCpu = 0;
    /// Left free on a GPU, for the driver, cuBLAS, captured graphs and a desktop.
    static constexpr size_t kSpareBytes = size_t{512} << 20;

    int device_count() const { return static_cast<int>(gpus.size()) + 1; }
    const cuda::Gpu& gpu(int device) const { return *gpus[device - 1]; }
    std::string name(int device) const;
    bool uses(int device) const;
    bool uses_gpu() const;

    cuda::Gpus gpus;           ///< They are the devices from 1 on.
    std::vector<int> devices;  ///< By node.
};

/// What a device's share of a graph takes.
struct Footprint {
    size_t state_bytes() const { return state.bytes_of(state.whole()); }
    size_t total() const { return weights + working + state_bytes(); }

    size_t weights = 0;
    size_t working = 0;     ///< Activations, scratch space and tables.
    StateLayout state;      ///< With the sizes of its own part of each page.
    ExpertBytes experts{};  ///< Among the weights. Known only for the CPU.
};

/// Gives each page and slot of the layout the size of all the devices' parts together.
void join_pages(std::span<const Footprint> footprints, StateLayout& layout);
/// Visits the devices that have a part of a page, with where that lies in the whole.
void for_each_part_of_page(std::span<const Footprint> footprints, PageRef page,
                           const std::function<void(int device, size_t at, size_t size)>& visit);

/// Refuses a footprint that is more than `room`.
void require_room(const Footprint& footprint, size_t room, const cuda::Gpu& gpu);

}  // namespace quern
