#include "cli/stats.h"

#include <fmt/format.h>

namespace quern::cli {

Stats::Stats(const std::string& path) : file_(path.empty() ? nullptr : std::make_unique<AtomicFile>(path)) {}

void Stats::add(const Generation& generation) {
    add(generation.prompt_tokens(), generation.cached_tokens(), generation.output().size(), generation.draft_counts);
}

void Stats::add(size_t prompt_tokens, size_t cached_tokens, size_t generated_tokens, DraftCounts drafts) {
    drafts_ += drafts;
    prompt_tokens_ += prompt_tokens;
    cached_tokens_ += cached_tokens;
    generated_tokens_ += generated_tokens;
}

void Stats::write(const EnginePlan& engine) {
    if (!file_) return;
    std::vector<size_t> weights{engine.weight_bytes()};
    if (const std::optional<Spread>& spread = engine.spread()) {
        weights.clear();
        for (const Spread::Rank& rank : spread->ranks) weights.push_back(rank.weight_bytes);
    }
    file_->write(fmt::format(
        R"({{"prompt_tokens": {}, "cached_tokens": {}, "generated_tokens": {}, "draft_tokens": {}, )"
        R"("draft_accepted": {}, "weight_bytes": [{}]}})"
        "\n",
        prompt_tokens_, cached_tokens_, generated_tokens_, drafts_.tried, drafts_.accepted, fmt::join(weights, ", ")));
    file_->publish();
}

}  // namespace quern::cli
