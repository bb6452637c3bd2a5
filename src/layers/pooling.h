#pragma once

#include <optional>

#include "checkpoint/config.h"

namespace quern {

/// How the features of a text's tokens become one vector.
struct Pooling {
    /// With GGUF's numbers. A ranking model has a head that makes one token's features into a score.
    enum class Kind { Mean = 1, First, Last, Rank };

    /// Empty unless the checkpoint says that it was made for embedding or ranking.
    static std::optional<Pooling> stated(const Config& config);

    /// For a model that has no logits.
    [[noreturn]] void refuse_to_generate() const;

    bool operator==(const Pooling&) const = default;

    Kind kind = Kind::Last;
    bool normalizes = true;  ///< To a length of 1.
};

}  // namespace quern
