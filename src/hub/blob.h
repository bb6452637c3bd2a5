// Brings one file's content into the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "hub/cache.h"
#include "hub/http.h"

namespace quern::hub {

/// Resumes what an earlier run left, verifies the checksum, and only then gives the blob its name. If another process
/// is fetching the same blob, waits for that instead. `on_bytes` hears how much of the file is here.
void download_blob(HttpClient& http, const std::string& url, const RepoFile& file, const RepoCache& cache,
                   const std::function<void(uint64_t)>& on_bytes);

}  // namespace quern::hub
