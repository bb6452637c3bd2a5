#pragma once

#include "backend/backend.h"
#include "engine/device_options.h"
#include "models/model.h"

namespace quern {

/// A model on its devices. A GPU's memory is all taken at load, so that none can be missing in the middle of a reply.
struct Fit {
    size_t gpu_bytes() const;

    Placement placement;
    Capacity capacity;
    StateLimits limits;
    // By device.
    std::vector<Footprint> footprints{};
    std::vector<size_t> rooms{};  ///< What each GPU had free, less what is always left spare.
    std::vector<std::string> contents{};
};

struct FitRequest {
    StateLimits limits;
    bool may_cut_context = false;
    KvType kv_type;
    size_t host_bytes = 0;  ///< If not 0, the budget for the CPU's share.
};

/// How much of the state that was requested gets room, where that room is settled at load.
struct StateSize {
    static constexpr int kFewImages = 2;
    static constexpr int kParts = 16;

    StateLimits limits(const FitRequest& request) const;
    /// Leaves the sizes in bytes to the back end.
    Capacity capacity(const Graph& graph, const FitRequest& request) const;

    int context_pages = 0;
    int images = 0;
    int parts = kParts;  ///< With more, the state holds more sequences than were requested.
};

/// Puts as much on the GPUs as the options and their free memory allow, in this order: layers without their experts,
/// from the last to the first, with a short context; the head; a vision tower; experts; the rest of the context; more
/// images; embeddings; more sequences. Empty if nothing goes there.
std::optional<Fit> fit_to_gpus(const Model& model, const DeviceOptions& options, const FitRequest& request);

}  // namespace quern
