#pragma once

#include "engine/engine_plan.h"

namespace quern {

/// The options for each of several models that one server has. If the GPUs hold the weights of all, with short
/// contexts, they share what is left. Otherwise they will take turns, and each may fill the GPUs.
std::vector<EngineOptions> share_gpus(std::span<const Model> models, const EngineOptions& options);

}  // namespace quern
