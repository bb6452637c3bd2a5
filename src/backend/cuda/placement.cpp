#include "backend/cuda/placement.h"

#include <algorithm>

#include "backend/cuda/gpu.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace quern {

std::string Placement::name(int device) const { return device == kCpu ? "CPU" : gpu(device).name(); }

bool Placement::uses(int device) const { return std::ranges::count(devices, device) > 0; }

bool Placement::uses_gpu() const { return !devices.empty() && std::ranges::max(devices) > kCpu; }

void require_room(const Footprint& footprint, size_t room, const cuda::Gpu& gpu) {
    if (footprint.total() <= room) return;
    fail(
        "{} has room for {}, and the model needs {} there ({} of weights, {} of state); lower -ngl or -c, or leave "
        "them out",
        gpu.name(), format_bytes(room), format_bytes(footprint.total()), format_bytes(footprint.weights),
        format_bytes(footprint.state_bytes()));
}

}  // namespace quern
