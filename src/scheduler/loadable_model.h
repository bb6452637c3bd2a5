#pragma once

#include <memory>
#include <vector>

#include "base/digest.h"
#include "engine/engine_plan.h"

namespace quern {

/// A model that is open and traced, which costs next to no memory, and that can be loaded any number of times.
struct LoadableModel {
    /// `engine_options.memory` must be the pool's budget. `content` stands for the weights, the settings and the
    /// adapters, and matters only for saved state.
    LoadableModel(Model traced, const EngineOptions& engine_options, Digest content = {});

    Model model;
    EngineOptions options;
    EnginePlan plan;
    Digest identity;  ///< Of all that its state depends on.
};

using LoadableModels = std::vector<std::shared_ptr<const LoadableModel>>;

}  // namespace quern
