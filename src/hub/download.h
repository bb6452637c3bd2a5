// Fetches a model from the hub into the cache.
#pragma once

#include <filesystem>

#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/names.h"

namespace quern::hub {

/// Gets what is missing of the newest revision, and returns the GGUF file or the snapshot's folder. The cache moves to
/// that revision only at the end, so a failure leaves the one before it usable.
std::filesystem::path download_model(const HubName& name, Need need, const RepoCache& cache, const Options& options);

}  // namespace quern::hub
