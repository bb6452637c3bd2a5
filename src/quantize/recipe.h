#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/importance.h"
#include "quantize/mixes.h"

namespace quern {

/// How to quantize a model. For a tensor that several fields speak of, the last of them holds.
struct Recipe {
    struct Override {
        std::string pattern;  ///< A regular expression, searched for in a tensor's name.
        TensorType type;
    };

    Mix mix;
    bool pure = false;                  ///< Gives every matrix the mix's main type.
    std::vector<Override> overrides{};  ///< The first that matches holds.
    std::optional<TensorType> head_type{};
    std::optional<TensorType> embedding_type{};
    bool leave_head = false;

    bool allow_requantize = false;
    std::shared_ptr<const Importance> importance{};
    std::filesystem::path importance_file{};  ///< Only its name is recorded.
};

struct TypeChoice {
    TensorType wanted;
    TensorType type;  ///< Has smaller blocks than `wanted` if the tensor's rows do not divide into those.
};

/// By the name of each tensor of a GGUF model.
using TypeChoices = std::map<std::string, TypeChoice>;

/// A part of the recipe that applies to no tensor is an error.
TypeChoices choose_types(const Checkpoint& gguf, const Recipe& recipe);

}  // namespace quern
