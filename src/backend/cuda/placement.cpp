#include "backend/cuda/placement.h"

#include <algorithm>

#include "backend/cuda/gpu.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace quern {

std::string Placement::name(int device) const { return device == kCpu ? "CPU" : gpu(device).name(); }

bool Placement::uses(int device) const { return std::ranges::count(devices, device) > 0; }

bool Placement::uses_gpu() const { return !devices.empty() && std::ranges::max(devices) > kCpu; }

void join_pages(std::span<const Footprint> footprints, StateLayout& layout) {
    const auto whole_page = [&](int group) {
        size_t bytes = 0;
        for (const Footprint& footprint : footprints) bytes += footprint.state.page_bytes(group);
        return bytes;
    };
    for (int group = 0; group < std::ssize(layout.groups); ++group) layout.groups[group].page_bytes = whole_page(group);
    layout.slot_bytes = whole_page(PageRef::kSlots);
}

void for_each_part_of_page(std::span<const Footprint> footprints, PageRef page,
                           const std::function<void(int, size_t, size_t)>& visit) {
    size_t at = 0;
    for (int device = 0; device < std::ssize(footprints); ++device) {
        const size_t size = footprints[device].state.page_bytes(page.group);
        if (size > 0) visit(device, at, size);
        at += size;
    }
}

void require_room(const Footprint& footprint, size_t room, const cuda::Gpu& gpu) {
    if (footprint.total() <= room) return;
    fail(
        "{} has room for {}, and the model needs {} there ({} of weights, {} of state); lower -ngl or -c, or leave "
        "them out",
        gpu.name(), format_bytes(room), format_bytes(footprint.total()), format_bytes(footprint.weights),
        format_bytes(footprint.state_bytes()));
}

}  // namespace quern
