#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/generation.h"

namespace quern {

struct Guess {
    static constexpr int kCues = 8;

    /// The token that the generation would sample after `text` from these logits. Since a draw depends only on the
    /// seed and the position, that is right whenever the logits are near enough to the model's.
    static std::optional<Guess> from_logits(Generation& generation, std::span<const Token> text,
                                            std::span<const float> logits);

    Token token;
    int cue;  ///< How sure the drafter is, from 0 up. What each is worth is learned.
};

/// A guess at how one generation goes on.
struct Draft {
    int length() const { return static_cast<int>(cues.size()); }
    int start() const { return static_cast<int>(text.size()) - length(); }

    Generation* generation;
    size_t input;
    int room;
    std::vector<Token> text;  ///< The generation's tokens, and then the guessed ones.
    std::vector<int> cues{};  ///< Of those.
    int tried = 0;            ///< How many go to the model. Any other is only compared with what it samples.
    double chance = 1;        ///< That all of those are right.
    // The drafter's notes.
    std::vector<float> features{};
    Sequence* sequence = nullptr;
};

/// Guesses tokens, one for each draft at a time. It never affects what is sampled.
class Drafter {
public:
    virtual ~Drafter() = default;

    /// Of a call to `guess`, as a share of a step of the model, until that has been measured.
    virtual double likely_cost() const = 0;
    /// Comes before a step's first `guess`. It may do a bounded part of a longer job.
    virtual void prepare(std::span<Draft* const> /*drafts*/) {}
    /// A token to follow each draft's text, where it has one.
    virtual std::vector<std::optional<Guess>> guess(std::span<Draft* const> drafts) = 0;
    /// Comes after every step, once the sequences hold only what was accepted.
    virtual void follow(std::span<Generation* const> /*generations*/) {}
};

std::unique_ptr<Drafter> make_lookup_drafter();
/// For an engine whose graph has a predictor.
std::unique_ptr<Drafter> make_predictor_drafter(Engine& engine);
std::unique_ptr<Drafter> make_model_drafter(const EnginePlan& target, std::unique_ptr<Engine> small);

}  // namespace quern
