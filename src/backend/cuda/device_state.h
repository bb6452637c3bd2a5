#pragma once

#include "backend/backend.h"
#include "backend/cuda/device_memory.h"

namespace quern::cuda {

/// Where each cache and slot of a share lies in its pages. A page is contiguous across layers, as on the CPU.
class DeviceState {
public:
    DeviceState(const Graph& graph, const Capacity& capacity, DeviceMemory& memory);

    /// The capacity's, with the sizes of this share's pages.
    const StateLayout& layout() const { return layout_; }
    std::span<std::byte> bytes_of(PageRef page) const;

    CachePlane keys(int cache) const { return placed(caches_[cache].keys, cache, 0); }
    CachePlane values(int cache) const { return placed(caches_[cache].values, cache, caches_[cache].values_offset); }
    /// With a row for each slot.
    View slots(int slot) const;

private:
    struct Cache {
        CachePlane keys;
        CachePlane values;
        size_t offset;
        size_t values_offset;
    };

    RowsView<std::byte> pool(int group) const;
    CachePlane placed(CachePlane plane, int cache, size_t offset) const;

    DeviceMemory& memory_;
    StateLayout layout_;
    std::vector<Cache> caches_;
    std::vector<size_t> slot_offsets_;
};

}  // namespace quern::cuda
