#pragma once

#include "engine/drafting/estimates.h"

namespace quern {

/// Runs an engine's steps with drafts, where those pay.
///
/// A draft's tokens go through the model after the sequence's last one, and each gets its logits. The generation
/// samples from those in order, just as it would one step at a time, for as long as it samples what was drafted. The
/// rest are then taken back. So drafts decide how many tokens a step yields, and never which.
class Drafting {
public:
    /// `small` runs the options' model, if they have one.
    Drafting(Engine& engine, const DraftOptions& options, std::unique_ptr<Engine> small);

    /// The most state that so many drafted tokens could add to a step of these generations.
    StateAmount extra_state(std::span<Generation* const> generations, int most_drafted) const;
    /// As many tokens as `has_room` allows that state for, which may be none.
    int most_that_fit(std::span<Generation* const> generations,
                      const std::function<bool(const StateAmount& extra)>& has_room) const;

    /// As `Engine::step`, with one input from each generation. `on_logits` must pass the logits to it, or else it gets
    /// no more in this step.
    void step(std::span<Generation* const> generations, std::span<Engine::Input> inputs, int most_drafted,
              const Engine::LogitsHandler& on_logits);

private:
    struct Source {
        std::unique_ptr<Drafter> drafter;
        TrackRecord record;
        std::vector<Draft> drafts{};  // of this step
    };
    /// What the step is expected to give and to take, with the drafts so far.
    struct Outlook {
        double rate() const { return tokens / cost; }

        const StepCosts& costs;
        double tokens;
        int spare_rows;
        double cost = 1;
    };

    int spare_rows(std::span<const Engine::Input> inputs) const;
    void write_drafts(Source& source, Outlook& outlook);
    bool is_worth_a_round(const Source& source, std::span<Draft* const> drafts, const Outlook& outlook) const;
    /// False if the draft ends here.
    bool add_guess(const Source& source, Draft& draft, Guess guess, Outlook& outlook) const;
    static void settle(Source& source);

    Engine& engine_;
    int shortest_;
    int longest_;
    std::vector<Source> sources_;   // the cheapest first
    std::vector<StepCosts> costs_;  // by the number of sequences, from 1
};

}  // namespace quern
