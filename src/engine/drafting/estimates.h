// What drafting has gained and cost of late. Costs are in steps: the time of one step that has no drafts.
#pragma once

#include <array>
#include <optional>

#include "engine/drafting/drafter.h"

namespace quern {

/// For steps in which some one number of sequences generate.
class StepCosts {
public:
    /// Without timings the costs stay as they start, so the same requests make the same batches.
    StepCosts(int sequences, bool is_timed);

    /// Of one more token in a step.
    double row_cost() const;
    std::optional<double> in_steps(double seconds) const;
    /// Whether it is time to measure a step without drafts.
    bool needs_plain_step() const;
    void note_step(int drafted, double seconds);

private:
    bool is_timed_;
    double likely_row_cost_;
    double plain_seconds_ = 0;
    int plain_steps_ = 0;
    int since_plain_ = 0;
    // Sums that fade.
    double extra_cost_ = 0;
    double extra_rows_ = 0;
};

/// One drafter's.
class TrackRecord {
public:
    explicit TrackRecord(double likely_cost) : cost_(likely_cost) {}

    /// That a guess with this cue is right, if those before it are.
    double odds(int cue) const;
    void note_guess(int cue, bool was_right);
    /// The tokens to expect from one more guess, beyond its `price`, if it is tried only when it is worth that.
    double surplus(double chance, double price) const;

    /// Of one round of guesses.
    double cost() const { return cost_; }
    void note_cost(double cost);

    /// A drafter that does not pay may still spend a small share of the time, to find out if it has begun to.
    void earn_trial();
    bool can_afford_trial() const { return savings_ >= cost_; }
    void pay_for_trial(double cost) { savings_ -= cost; }

private:
    /// Sums that fade.
    struct Tally {
        double guesses = 0;
        double right = 0;
        double share = 1.0 / Guess::kCues;  // of all guesses
    };

    std::array<Tally, Guess::kCues> tallies_;
    double cost_;
    double savings_ = 0;
};

}  // namespace quern
