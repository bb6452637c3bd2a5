#pragma once

#include "cli/flags.h"
#include "engine/drafting/draft_choice.h"

namespace quern::cli {

/// --draft, and llama.cpp's flags for the same.
struct DraftFlags : DraftChoice {
    void declare(Flags& flags);
    DraftOptions apply(Model& model, const Checkpoint& checkpoint) const;

    bool is_given = false;
};

}  // namespace quern::cli
