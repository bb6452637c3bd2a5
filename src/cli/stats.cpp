#include "cli/stats.h"

#include <fmt/core.h>

#include "base/files.h"

namespace quern::cli {

Stats::Stats(std::string path) : path_(std::move(path)) {
    if (!path_.empty()) const AtomicFile trial(path_);
}

void Stats::add(const Generation& generation) {
    prompt_tokens_ += generation.prompt_tokens();
    cached_tokens_ += generation.cached_tokens();
    generated_tokens_ += generation.output().size();
}

void Stats::write(const Engine& engine) const {
    if (path_.empty()) return;
    AtomicFile file(path_);
    file.write(
        fmt::format(R"({{"prompt_tokens": {}, "cached_tokens": {}, "generated_tokens": {}, "draft_accepted": 0, )"
                    R"("weight_bytes": [{}]}})"
                    "\n",
                    prompt_tokens_, cached_tokens_, generated_tokens_, engine.weight_bytes()));
    file.publish();
}

}  // namespace quern::cli
