#pragma once

#include <span>
#include <vector>

namespace quern {

/// What one job could do in a step.
struct Demand {
    int unread = 0;        ///< Tokens before its next output: 1 for a job that is generating.
    int ready = 0;         ///< How many of them can go in one step.
    int awaited = unread;  ///< How many it takes to let some job go on: this one, or one that shares its prefix.
};

/// Shares a step's tokens among jobs, which come oldest first. Those that are generating get theirs. Of the rest, the
/// oldest prompt gets half, so that it cannot starve, and then the shortest go first, so that they do not wait for it.
std::vector<int> share_tokens(std::span<const Demand> demands, int budget);

}  // namespace quern
