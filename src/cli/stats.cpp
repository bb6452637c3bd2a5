#include "cli/stats.h"

#include <fmt/core.h>

namespace quern::cli {

Stats::Stats(const std::string& path) : file_(path.empty() ? nullptr : std::make_unique<AtomicFile>(path)) {}

void Stats::add(const Generation& generation) {
    prompt_tokens_ += generation.prompt_tokens();
    cached_tokens_ += generation.cached_tokens();
    generated_tokens_ += generation.output().size();
}

void Stats::write(const Engine& engine) {
    if (!file_) return;
    file_->write(
        fmt::format(R"({{"prompt_tokens": {}, "cached_tokens": {}, "generated_tokens": {}, "draft_accepted": 0, )"
                    R"("weight_bytes": [{}]}})"
                    "\n",
                    prompt_tokens_, cached_tokens_, generated_tokens_, engine.weight_bytes()));
    file_->publish();
}

}  // namespace quern::cli
