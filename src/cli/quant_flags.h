// What `quantize` shares with the commands that take --quant.
#pragma once

#include <optional>
#include <string>

#include "cli/flags.h"
#include "quantize/mixes.h"

namespace quern {
struct Checkpoint;
struct Recipe;
}  // namespace quern

namespace quern::cli {

struct QuantFlags {
    /// Adds --imatrix and --allow-requantize, which must come after the flag that sets the mix.
    void declare(Flags& flags);
    /// `flag` names the source of the text in errors.
    void set_mix(std::string_view flag, const std::string& text);

    /// Reads the importance matrix, and fills in these flags' part of `recipe`. There must be a mix.
    Recipe complete(Recipe recipe) const;
    /// The model as `quantize` would write it, or as it is if there is no mix.
    Checkpoint apply(Checkpoint model) const;

    std::optional<Mix> mix;
    std::string imatrix;
    bool allow_requantize = false;
};

/// What --quant means for made-up weights: one type for every matrix, or else a mix.
struct RandomTypes {
    void set(const std::string& text);

    TensorType type = TensorType::F16;
    std::optional<Mix> mix;
};

}  // namespace quern::cli
