#pragma once

#include <array>

#include "backend/backend.h"
#include "state/state_manager.h"
#include "support/compare.h"

namespace quern::test {

inline Capacity capacity_for(const Graph& graph, int tokens, KvType kv_type) {
    return {{tokens, tokens}, StateLayout::of(graph, {{tokens, tokens}, tokens}), kv_type};
}

/// The output for every token of one sequence, fed to a back end `chunk` at a time.
inline Table run_graph(Backend& backend, const Graph& graph, std::span<const Token> tokens, size_t chunk,
                       const std::vector<float>& strengths = {}) {
    StateManager state(capacity_for(graph, static_cast<int>(tokens.size()), TensorType::F32).state);
    Sequence sequence(state);
    sequence.set_strengths(strengths);
    Table table;
    for (size_t start = 0; start < tokens.size(); start += chunk) {
        const auto part = tokens.subspan(start, std::min(chunk, tokens.size() - start));
        const int count = static_cast<int>(part.size());
        EXPECT_TRUE(state.reserve(std::array{StateManager::Growth{&sequence, count}}));
        Batch batch(state.layout());
        batch.add(sequence, part, count);
        const ConstView output = backend.run(batch);
        sequence.commit(part);
        for (int row = 0; row < count; ++row)
            table.emplace_back(output.row(row), output.row(row) + graph.nodes[graph.output].width);
    }
    return table;
}

}  // namespace quern::test
