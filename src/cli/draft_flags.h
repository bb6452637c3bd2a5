#pragma once

#include <string>

#include "cli/flags.h"
#include "engine/drafting/draft_options.h"
#include "models/model.h"

namespace quern::cli {

/// --draft, and llama.cpp's flags for the same.
struct DraftFlags {
    void declare(Flags& flags);

    /// Whether the choice is a model, which can fit only one other.
    bool names_model() const;
    /// Opens any model that the flags name, and grafts a predictor if one is to be used. That must follow adapters, and
    /// come before `add_features`.
    DraftOptions apply(Model& model, const Checkpoint& checkpoint) const;

    std::string choice = "auto";
    bool is_given = false;
    DraftOptions lengths;
};

}  // namespace quern::cli
