#pragma once

#include <cstdint>
#include <memory>

namespace quern {

struct Model;

/// Where drafts come from. A predictor that has been grafted into the model's graph is used too.
struct DraftOptions {
    static constexpr int kMostTokens = 64;     ///< In one step, over all its sequences.
    static constexpr int kMostWithSlots = 8;   ///< The same for a recurrent model, where each costs a slot.
    static constexpr int kMostSequences = 16;  ///< A step of more has no bandwidth to spare.

    bool looks_up = false;                 ///< In the sequence's own text.
    std::shared_ptr<const Model> model{};  ///< A smaller one with the same tokens.
    int shortest = 0;                      ///< So many tokens are tried even where that does not pay.
    int longest = 16;
};

struct DraftCounts {
    DraftCounts& operator+=(const DraftCounts& other) {
        tried += other.tried;
        accepted += other.accepted;
        return *this;
    }

    int64_t tried = 0;  ///< Drafted tokens that went through the model.
    int64_t accepted = 0;
};

}  // namespace quern
