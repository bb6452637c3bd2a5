#pragma once

#include <string>

#include "engine/generation.h"

namespace quern::cli {

/// The counts that --stats writes, summed over a command's requests.
class Stats {
public:
    /// A path that cannot be written is refused now, before the work. An empty one means no file.
    explicit Stats(std::string path);

    void add(const Generation& generation);
    void add_prompt(size_t tokens) { prompt_tokens_ += tokens; }
    void write(const Engine& engine) const;

private:
    std::string path_;
    size_t prompt_tokens_ = 0;  // cached ones included
    size_t cached_tokens_ = 0;
    size_t generated_tokens_ = 0;
};

}  // namespace quern::cli
