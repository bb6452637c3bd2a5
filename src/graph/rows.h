#pragma once

#include <bitset>

namespace quern {

/// What a value has rows for. A step holds tokens, one image's patches, or drafts, and skips the nodes that have no
/// rows.
struct Rows {
    enum class Of {
        Tokens,
        SightedTokens,  ///< Those that can see an image.
        Patches,
        Drafts,  ///< Tokens on their way through a predictor (graph/predictor.h).
    };
    static constexpr int kKinds = 8;

    Of of = Of::Tokens;
    /// Only the tokens whose logits are wanted, or only the patches that are not padding.
    bool wanted = false;

    static Rows at(int index) { return {static_cast<Of>(index / 2), index % 2 == 1}; }
    int index() const { return 2 * static_cast<int>(of) + (wanted ? 1 : 0); }
    bool operator==(const Rows&) const = default;
};

/// By `Rows::index`.
using RowKinds = std::bitset<Rows::kKinds>;

}  // namespace quern
