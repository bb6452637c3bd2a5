// Symbolic values. Computing with them records a graph, so a forward pass is written as ordinary expressions.
// graph/ops.h says what each op computes.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace quern {

/// A [rows, width] matrix that the graph will compute.
struct Value {
    Graph* graph = nullptr;
    NodeId node = 0;

    int width() const { return graph->nodes[node].width; }
    Rows rows() const { return graph->nodes[node].rows; }
};

// Inputs

Value lookup(Graph& graph, op::Lookup table);
Value angles(Graph& graph, op::Angles rotation);
Value sharpness(Graph& graph, op::Sharpness growth);
/// `x`, except for the tokens that came with an embedding of their own.
Value or_supplied(Value x);
Value patch_pixels(Graph& graph, int width);
/// A predictor's input: the features of the token before, or its own that stand in for them.
Value earlier_features(Graph& graph, int width);

/// Marks `x` as the stream after the next layer.
Value end_layer(Value x);
/// Marks `x` as the graph's features.
Value end_stack(Value x);

// Along a row

Value normalize(Value x, op::Norm norm);
Value project(Value x, op::Projection projection);
Value project_heads(Value x, op::HeadLinear projections);
Value rotate(Value x, Value angles, op::Rotate rotation);
/// Both have the width of `x`: each feature becomes that of its run of `size` features, or of its row.
Value sum(Value x, int size);
Value mean(Value x);
Value mix(Value matrix, Value vectors, int size);
Value route(Value logits, op::Route routing);
Value experts(Value x, Value weights, op::Experts mixture);

// Elementwise

/// The right-hand side of an operator: another value, a weight for each feature, or one number.
class Operand {
public:
    Operand(Value value) : held_(value) {}
    Operand(Constant features) : held_(std::move(features)) {}
    Operand(double number) : held_(number) {}

    friend Value combine(Function function, Value x, const Operand& operand);

private:
    std::variant<Value, Constant, double> held_;
};

inline Value operator+(Value x, const Operand& y) { return combine(Function::Add, x, y); }
inline Value operator-(Value x, const Operand& y) { return combine(Function::Subtract, x, y); }
inline Value operator*(Value x, const Operand& y) { return combine(Function::Multiply, x, y); }
inline Value operator/(Value x, const Operand& y) { return combine(Function::Divide, x, y); }
inline Value operator-(Value x) { return x * -1.0; }
inline Value min(Value x, const Operand& y) { return combine(Function::Min, x, y); }
inline Value max(Value x, const Operand& y) { return combine(Function::Max, x, y); }

/// x * sparse, where nearly all of `sparse` is zero. If `x` is a projection, only the rest of it is computed.
Value times_sparse(Value x, Value sparse);

Value activate(Function function, Value x);
inline Value relu(Value x) { return activate(Function::Relu, x); }
inline Value silu(Value x) { return activate(Function::Silu, x); }
inline Value softplus(Value x) { return activate(Function::Softplus, x); }
inline Value sigmoid(Value x) { return activate(Function::Sigmoid, x); }
inline Value tanh(Value x) { return activate(Function::Tanh, x); }
inline Value exp(Value x) { return activate(Function::Exp, x); }
inline Value sqrt(Value x) { return activate(Function::Sqrt, x); }
inline Value square(Value x) { return activate(Function::Square, x); }

// Rearranging features and rows

Value slice(Value x, int offset, int width);
/// Features [offset, offset + width) of each head.
Value slice_heads(Value x, int head_size, int offset, int width);
/// The runs of `size` features that have these numbers, in this order.
Value pick(Value x, int size, const std::vector<int>& runs);
/// Each feature, `times` times over.
Value spread(Value x, int times);
Value join(const std::vector<Value>& values);
/// The values take turns at giving an equal share of their features, which for the first is `size`.
Value interleave(const std::vector<Value>& values, int size);
/// Each run of `size` features, `times` times over.
Value repeat(Value x, int size, int times);
Value real_patches(Value x);
Value sighted_tokens(Value x);
/// `x`, with the rows that `sighted` has replaced by those.
Value merge_sighted(Value x, Value sighted);

// State

/// A handle to one layer's keys and values. Layers share a cache by attending over the same handle.
struct Cache {
    int index = 0;
};

Cache declare_cache(Graph& graph, CacheSpec spec);
void store(Cache cache, Value keys, Value values);
/// The `cache` of the scoring is filled in.
Value attend(Value queries, Cache cache, op::Attend scoring);
Value attend(Value queries, Cache cache, float scale, float cap = 0);

void store_latent(Cache cache, Value keys);
Value select_positions(Value queries, Value head_weights, Cache cache, int count);
Value attend_latent(Value queries, Cache cache, float scale, std::optional<Value> positions = {});

Value previous(Value x);
Value convolve(Value x, Constant taps);
Value scan(Value x, Value step, Value write, Value read, Constant rates);

struct Recurrence {
    struct Removal {
        Value probe;
        Value erase;
    };

    int head_size = 0;
    Value query;
    Value decay;
    Value key;
    Value value;
    std::optional<Removal> removal{};
    op::Recur::Read read = op::Recur::Read::AfterUpdate;
};

Value recur(const Recurrence& recurrence);

}  // namespace quern
