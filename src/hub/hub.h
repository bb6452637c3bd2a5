// Turns the MODEL of a command line into a local path. MODEL is a GGUF file, a safetensors folder, owner/repo[:QUANT]
// on the Hugging Face hub, or a name in the local Ollama store.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.h"

namespace quern {
struct Checkpoint;
}

namespace quern::hub {

struct Progress {
    std::string file;    ///< The one being fetched.
    uint64_t done = 0;   ///< Bytes, over the whole model. A resumed download starts above zero.
    uint64_t total = 0;  ///< Likewise. The last report has `done == total`.
};

struct Options {
    Environment environment = process_environment;
    /// Throws quern::Error if quern cannot run this GGUF architecture or config.json model_type. If it is set,
    /// weights stored in a way that quern cannot run are refused before the download too.
    std::function<void(const std::string& family)> check_family;
    /// May throw to stop the download, which a later call resumes.
    std::function<void(const Progress&)> on_progress;
    /// The first pause before a failed request is repeated. Each further one is twice as long.
    std::chrono::milliseconds retry_delay{250};
    /// Searched after the user's own store, unless OLLAMA_MODELS is set.
    std::vector<std::filesystem::path> ollama_service_stores = {"/usr/share/ollama/.ollama/models",
                                                                "/var/lib/ollama/.ollama/models"};
};

enum class Need {
    Everything,
    NoWeights,  ///< Config, tokenizer and template only, where those are separate files. No family check.
};

/// A local GGUF file (the first part) or folder for `model`, downloaded if it is not here yet.
std::filesystem::path locate(const std::string& model, Need need, const Options& options);

/// The second GGUF file, with the vision tower, if `model` is an Ollama model that has one. Never uses the network.
std::optional<std::filesystem::path> locate_projector(const std::string& model, const Options& options);

/// Adds the vision tower in `file`. If that is empty, adds any that the Ollama store keeps for the model's own family.
void add_projector(Checkpoint& checkpoint, const std::string& model, const std::string& file);

/// Like `locate`, but asks the hub for the newest revision even if one is cached.
std::filesystem::path pull(const std::string& model, const Options& options);

struct StoredModel {
    std::string name;   ///< One that `locate` and `remove` accept.
    std::string store;  ///< "hub" or "ollama".
    uint64_t bytes = 0;
    std::filesystem::path path;
};

/// The complete models on this machine.
std::vector<StoredModel> list(const Options& options);

/// Deletes a repository from the hub cache, or with `:QUANT` that file alone. Returns the bytes freed.
uint64_t remove(const std::string& model, const Options& options);

}  // namespace quern::hub
