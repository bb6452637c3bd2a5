#include "graph/weight_bytes.h"

#include <set>

namespace quern {

namespace {

size_t count_bytes(const Graph& graph, bool counts_tables) {
    std::set<const Tensor*> matrices;
    for (const Node& node : graph.nodes) {
        const auto* lookup = std::get_if<op::Lookup>(&node.op);
        if (lookup != nullptr && counts_tables) matrices.insert(lookup->table.get());
        for (const Matrix& matrix : multiplied_matrices(node.op)) matrices.insert(matrix.get());
    }
    size_t bytes = 0;
    for (const Tensor* matrix : matrices) bytes += stored_bytes(*matrix);
    return bytes;
}

}  // namespace

size_t matrix_bytes(const Graph& graph) { return count_bytes(graph, true); }

size_t multiplied_bytes(const Graph& graph) { return count_bytes(graph, false); }

}  // namespace quern
