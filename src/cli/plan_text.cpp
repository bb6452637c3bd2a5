#include "cli/plan_text.h"

#include <fmt/format.h>

#include "base/byte_size.h"
#include "cli/terminal.h"

namespace quern::cli {

std::string describe_expert_cache(const EnginePlan& plan) {
    return fmt::format("Experts stay on disk, with a cache of up to {} in a budget of {}",
                       format_bytes(plan.expert_cache_bytes() + plan.lent_bytes()), format_bytes(plan.budget()));
}

std::string devices_of(const EnginePlan& plan) {
    if (plan.spread()) return fmt::format("{} ranks", plan.spread()->ranks.size());
    std::vector<std::string> names;
    const std::optional<Fit>& fit = plan.fit();
    for (int device = 1; fit && device < fit->placement.device_count(); ++device) {
        if (fit->placement.uses(device)) names.push_back(fit->placement.name(device));
    }
    if (!fit || fit->placement.uses(Placement::kCpu)) names.push_back(fmt::format("{} threads", plan.threads()));
    return fmt::format("{}", fmt::join(names, " and "));
}

void note_ranks(const EnginePlan& plan) {
    if (!plan.spread()) return;
    for (const Spread::Rank& rank : plan.spread()->ranks)
        note(fmt::format("  {}: {}, {}", rank.name, rank.contents, format_bytes(rank.weight_bytes)));
}

}  // namespace quern::cli
