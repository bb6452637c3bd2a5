#pragma once

#include <functional>
#include <string>

#include "engine/drafting/draft_options.h"
#include "models/model.h"

namespace quern {

/// Where a user wants drafts to come from.
struct DraftChoice {
    using Open = std::function<Checkpoint(const std::string& name)>;

    /// Whether the choice is a model, which can fit only one other.
    bool names_model() const;
    /// Opens any model that is named, and grafts a predictor if one is to be used. That must follow adapters, and come
    /// before `add_features`.
    DraftOptions apply(Model& model, const Checkpoint& checkpoint, const Open& open) const;

    std::string choice = "auto";  ///< Or none, ngram, mtp, or a model's name.
    DraftOptions lengths{};
};

}  // namespace quern
