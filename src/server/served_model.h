#pragma once

#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/model_text.h"
#include "scheduler/model_pool.h"

namespace quern::server {

/// A model as requests see it. None of this needs its weights loaded, and any thread may read it.
struct ServedModel : ModelText {
    ServedModel(const Checkpoint& checkpoint, std::shared_ptr<const LoadableModel> to_load,
                const std::string& template_choice);

    const EnginePlan& plan() const { return loadable->plan; }
    std::string template_source() const { return chat ? chat->chat_template().source() : ""; }
    /// As Ollama names them.
    std::vector<std::string> capabilities() const;

    std::string name;
    std::string given_name;  ///< As on the command line, which requests may use too.
    std::shared_ptr<const LoadableModel> loadable;
    /// A small file can decode to hundreds of megabytes.
    std::unique_ptr<std::mutex> image_decoder = std::make_unique<std::mutex>();

    // For requests that do not say.
    SamplingOptions sampling;
    std::optional<uint64_t> seed;
    std::optional<int> max_tokens;
    ReasoningWishes reasoning;
    bool has_strict_tools = true;

    std::vector<std::string> lora_files;  ///< They are the first of its adapters.

    // For listings.
    std::string family;
    std::string format;
    std::string main_type;  ///< That of most weights.
    int64_t parameters = 0;
    uint64_t bytes = 0;
    std::time_t modified = 0;
};

}  // namespace quern::server
