#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "state/state_manager.h"

namespace quern {

/// Flat rows of tokens. Those of one sequence are adjacent, with ascending positions.
struct RowSet {
    std::vector<Token> tokens;
    std::vector<int> positions;
    std::vector<int> sequences;  ///< Each row's index into `Batch::page_tables`.

    int size() const { return static_cast<int>(tokens.size()); }
};

/// Everything that differs from one step to the next. It is plain numbers, fit to copy to a device or another rank.
struct Batch {
    RowSet all;
    RowSet wanted;
    std::vector<int> wanted_rows;  ///< Each wanted row's index in `all`.
    std::vector<std::span<const PageId>> page_tables;

    const RowSet& rows(Rows kind) const { return kind == Rows::All ? all : wanted; }

    /// Empties the batch, keeping its storage.
    void clear();
    /// Adds tokens that continue a sequence into reserved room. The last `wanted_count` of them give logits.
    void add(const Sequence& sequence, std::span<const Token> tokens, int wanted_count);
};

}  // namespace quern
