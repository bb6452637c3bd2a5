#include "engine/drafting/estimates.h"

#include <algorithm>

namespace quern {

namespace {

/// What is assumed counts as this many measurements.
constexpr double kPriorWeight = 2;
constexpr int kFirstPlainSteps = 3;
constexpr int kPlainStepInterval = 32;
constexpr double kTrialShare = 0.01;

/// Other programs can only slow a step down, so a slow one is believed less than a fast one.
void move_towards(double& estimate, double measured) {
    constexpr double kLeastCeiling = 1e-4;
    estimate += (std::min(measured, std::max(1.5 * estimate, kLeastCeiling)) - estimate) / 4;
}

}  // namespace

StepCosts::StepCosts(int sequences, bool is_timed) : is_timed_(is_timed) {
    const double alone = is_timed ? 0.2 : 0.08;
    likely_row_cost_ = alone / (1 + alone * (sequences - 1));
}

double StepCosts::row_cost() const {
    constexpr double kLeastCost = 0.02;
    return std::max((extra_cost_ + kPriorWeight * likely_row_cost_) / (extra_rows_ + kPriorWeight), kLeastCost);
}

std::optional<double> StepCosts::in_steps(double seconds) const {
    return plain_seconds_ > 0 ? std::optional(seconds / plain_seconds_) : std::nullopt;
}

bool StepCosts::needs_plain_step() const {
    return is_timed_ && (plain_steps_ < kFirstPlainSteps || since_plain_ >= kPlainStepInterval);
}

void StepCosts::note_step(int drafted, double seconds) {
    if (!is_timed_) return;
    // While nothing is drafted, the cost drifts back to what was assumed, so that drafts get another try.
    const double kept = drafted > 0 ? 0.9 : 0.998;
    extra_cost_ *= kept;
    extra_rows_ *= kept;
    since_plain_ = drafted > 0 ? since_plain_ + 1 : 0;
    if (drafted > 0 && plain_steps_ > 0) {
        extra_cost_ += std::clamp<double>(seconds / plain_seconds_ - 1, 0, drafted);
        extra_rows_ += drafted;
    } else if (drafted == 0 && plain_steps_ < kFirstPlainSteps) {
        plain_seconds_ = plain_steps_++ == 0 ? seconds : std::min(plain_seconds_, seconds);
    } else if (drafted == 0) {
        move_towards(plain_seconds_, seconds);
    }
}

double TrackRecord::odds(int cue) const {
    const double assumed = (cue + 0.5) / Guess::kCues;
    return (tallies_[cue].right + kPriorWeight * assumed) / (tallies_[cue].guesses + kPriorWeight);
}

void TrackRecord::note_guess(int cue, bool was_right) {
    constexpr double kKept = 0.97;
    for (Tally& tally : tallies_) tally.share *= kKept;
    Tally& tally = tallies_[cue];
    tally = {kKept * tally.guesses + 1, kKept * tally.right + (was_right ? 1 : 0), tally.share + 1 - kKept};
}

double TrackRecord::surplus(double chance, double price) const {
    double total = 0;
    for (int cue = 0; cue < Guess::kCues; ++cue)
        total += tallies_[cue].share * std::max(chance * odds(cue) - price, 0.0);
    return total;
}

void TrackRecord::note_cost(double cost) { move_towards(cost_, cost); }

void TrackRecord::earn_trial() { savings_ = std::min(savings_ + kTrialShare, cost_ + kTrialShare); }

}  // namespace quern
