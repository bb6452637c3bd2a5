#pragma once

#include <optional>

#include "backend/cuda/placement.h"

namespace quern {

/// What goes on GPUs. Whatever is left open here is settled by what fits.
struct DeviceOptions {
    /// Devices are numbered as in a Placement.
    struct Override {
        std::string pattern;  ///< A regular expression, which is looked for in each matrix's name.
        int device = Placement::kCpu;
    };

    cuda::Gpus gpus;                  ///< Those that may be used.
    std::optional<int> layers;        ///< The last so many. One more than there are takes the head too.
    int cpu_expert_layers = 0;        ///< The experts of the first so many layers stay on the CPU.
    std::vector<Override> overrides;  ///< The first that matches wins.
    std::optional<int> main_device;   ///< For the head, the embeddings and a vision tower.
    /// By GPU, in proportion to the layers that it gets. If there are none, free memory decides.
    std::vector<double> shares;
    bool spreads = false;      ///< Uses every GPU, even if one would hold the model.
    bool is_required = false;  ///< It is an error if nothing fits.

    // For a server.
    int shared_contexts = 1;       ///< The state grows up to this many times what the engine's options ask for.
    bool takes_extra = true;       ///< Otherwise it stops at the weights and a short context.
    std::vector<size_t> reserved;  ///< By device, for other models. It may be empty.
};

}  // namespace quern
