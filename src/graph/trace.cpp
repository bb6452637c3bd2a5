#include "graph/trace.h"

#include "base/error.h"

namespace quern {

namespace {

// Tensors' shapes are checked against the settings when they are bound, so a mismatch here is a bug in a family.

Value record(Graph& graph, Op op, std::vector<NodeId> inputs, int width) {
    return {&graph, graph.add({std::move(op), std::move(inputs), width})};
}

Value combine(Function function, Value a, Value b) {
    QUERN_ASSERT(a.width() == b.width());
    return record(*a.graph, op::Elementwise{{{function, 1}}}, {a.node, b.node}, a.width());
}

int size_of(const Constant& constant) { return static_cast<int>(constant->size()); }

}  // namespace

Cache declare_cache(Graph& graph, CacheSpec spec) {
    graph.caches.push_back(spec);
    return {static_cast<int>(graph.caches.size()) - 1};
}

Value lookup(Graph& graph, op::Lookup table) {
    const int width = columns_of(table.table);
    return record(graph, std::move(table), {}, width);
}

Value angles(Graph& graph, op::Angles rotation) {
    const int width = 2 * size_of(rotation.frequencies);
    return record(graph, std::move(rotation), {}, width);
}

Value normalize(Value x, op::Norm norm) {
    QUERN_ASSERT(x.width() % size_of(norm.gain) == 0 && (!norm.bias || size_of(norm.bias) == size_of(norm.gain)));
    return record(*x.graph, std::move(norm), {x.node}, x.width());
}

Value project(Value x, op::Projection projection) {
    const int width = rows_of(projection.weight);
    QUERN_ASSERT(x.width() == columns_of(projection.weight) && (!projection.bias || size_of(projection.bias) == width));
    op::Linear linear;
    linear.parts.push_back(std::move(projection));
    return record(*x.graph, std::move(linear), {x.node}, width);
}

Value rotate(Value x, Value angles, op::Rotate rotation) {
    QUERN_ASSERT(x.width() % rotation.head_size == 0 && angles.width() == 2 * rotation.pairs &&
                 angles.width() <= rotation.head_size);
    return record(*x.graph, rotation, {x.node, angles.node}, x.width());
}

Value slice(Value x, int offset, int width) {
    QUERN_ASSERT(offset >= 0 && offset + width <= x.width());
    return record(*x.graph, op::Slice{offset}, {x.node}, width);
}

Value activate(Function function, Value x) {
    QUERN_ASSERT(!takes_operand(function));
    return record(*x.graph, op::Elementwise{{{function}}}, {x.node}, x.width());
}

Value operator+(Value a, Value b) { return combine(Function::Add, a, b); }
Value operator*(Value a, Value b) { return combine(Function::Multiply, a, b); }

void store(Cache cache, Value keys, Value values) {
    const CacheSpec spec = keys.graph->caches[cache.index];
    QUERN_ASSERT(keys.width() == spec.heads * spec.head_size && values.width() == keys.width());
    record(*keys.graph, op::Store{cache.index}, {keys.node, values.node}, 0);
}

Value attend(Value queries, Cache cache, float scale) {
    const CacheSpec spec = queries.graph->caches[cache.index];
    QUERN_ASSERT(queries.width() % (spec.heads * spec.head_size) == 0);
    return record(*queries.graph, op::Attend{cache.index, scale}, {queries.node}, queries.width());
}

}  // namespace quern
