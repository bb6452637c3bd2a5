#pragma once

#include <memory>
#include <string>

#include "base/files.h"
#include "engine/generation.h"

namespace quern::cli {

/// The counts that --stats writes, summed over a command's requests.
class Stats {
public:
    /// A path that cannot be written is refused now, before the work. An empty one means no file.
    explicit Stats(const std::string& path);

    void add(const Generation& generation);
    void add(size_t prompt_tokens, size_t cached_tokens, size_t generated_tokens, DraftCounts drafts);
    void add_prompt(size_t tokens) { prompt_tokens_ += tokens; }
    void write(const EnginePlan& engine);

private:
    std::unique_ptr<AtomicFile> file_;
    size_t prompt_tokens_ = 0;  // cached ones included
    size_t cached_tokens_ = 0;
    size_t generated_tokens_ = 0;
    DraftCounts drafts_;
};

}  // namespace quern::cli
