// Symbolic values. Computing with them records a graph, so a forward pass is written as ordinary expressions.
#pragma once

#include "graph/graph.h"

namespace quern {

/// A [tokens, width] matrix that the graph will compute.
struct Value {
    Graph* graph = nullptr;
    NodeId node = 0;

    int width() const { return graph->nodes[node].width; }
};

/// A handle to one layer's keys and values. Layers share a cache by attending over the same handle.
struct Cache {
    int index = 0;
};

Cache declare_cache(Graph& graph, CacheSpec spec);

Value lookup(Graph& graph, op::Lookup table);
Value angles(Graph& graph, op::Angles rotation);

Value normalize(Value x, op::Norm norm);
Value project(Value x, op::Projection projection);
Value rotate(Value x, Value angles, op::Rotate rotation);
Value slice(Value x, int offset, int width);
Value activate(Function function, Value x);
Value operator+(Value a, Value b);
Value operator*(Value a, Value b);

void store(Cache cache, Value keys, Value values);
Value attend(Value queries, Cache cache, float scale);

}  // namespace quern
