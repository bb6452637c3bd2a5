// What the commands say of where a model runs.
#pragma once

#include <string>

#include "engine/engine_plan.h"

namespace quern::cli {

/// The devices that a plan uses, such as "CUDA0" or "CUDA0 and 8 threads".
std::string devices_of(const EnginePlan& plan);
/// For a plan whose experts stay on disk.
std::string describe_expert_cache(const EnginePlan& plan);

/// Says what each rank holds, if there are several.
void note_ranks(const EnginePlan& plan);

}  // namespace quern::cli
