// Finds the GGUF files in Ollama's stores, which quern only reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"

namespace quern::hub {

/// Whether a store has [[HOST/]USER/]MODEL[:TAG], in any case.
bool is_ollama_name(const std::string& name, const Options& options);

/// The GGUF file behind such a name. Throws if it cannot be used.
std::filesystem::path ollama_weights(const std::string& name, const Options& options);

/// Its projector, if it has one. Throws if that cannot be used.
std::optional<std::filesystem::path> ollama_projector(const std::string& name, const Options& options);

/// The usable ones, named as `ollama list` names them.
std::vector<StoredModel> list_ollama_models(const Options& options);

}  // namespace quern::hub
