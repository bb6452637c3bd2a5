#pragma once

#include <filesystem>

#include "checkpoint/metadata.h"

namespace quern {

/// A folder says that it is for embedding in the files of sentence-transformers, and for ranking by its class. This
/// adds both to its settings, under GGUF's keys: `pooling_type` and `normalize_embeddings`.
void add_pooling_settings(const std::filesystem::path& folder, Metadata& settings);

}  // namespace quern
