#pragma once

#include <array>

#include "backend/backend.h"
#include "support/compare.h"

namespace quern::test {

/// The output for every token of one sequence, fed to a back end `chunk` at a time.
inline Table run_graph(Backend& backend, const Graph& graph, std::span<const Token> tokens, size_t chunk) {
    StateManager state(static_cast<int>(tokens.size()));
    Sequence sequence(state);
    Table table;
    for (size_t start = 0; start < tokens.size(); start += chunk) {
        const auto part = tokens.subspan(start, std::min(chunk, tokens.size() - start));
        const int count = static_cast<int>(part.size());
        EXPECT_TRUE(state.reserve(std::array{StateManager::Growth{&sequence, count}}));
        Batch batch;
        batch.add(sequence, part, count);
        const ConstView output = backend.run(batch);
        sequence.commit(part);
        for (int row = 0; row < count; ++row)
            table.emplace_back(output.row(row), output.row(row) + graph.nodes[graph.output].width);
    }
    return table;
}

}  // namespace quern::test
