#include "graph/trace.h"

#include <functional>

#include "base/error.h"

namespace quern {

namespace {

// Tensors' shapes are checked against the settings when they are bound, so a mismatch here is a bug in a family.

Value record_source(Graph& graph, Op op, int width, Rows::Of of = Rows::Of::Tokens) {
    return {&graph, graph.add({std::move(op), {}, width, {of}})};
}

/// An op whose result has the rows that all its inputs have.
Value record(Op op, const std::vector<Value>& inputs, int width) {
    Node node{std::move(op), {}, width, inputs.front().rows()};
    for (const Value input : inputs) {
        QUERN_ASSERT(input.rows() == node.rows);
        node.inputs.push_back(input.node);
    }
    return {inputs.front().graph, inputs.front().graph->add(std::move(node))};
}

Value record_selection(Op op, Value x, Rows rows) {
    return {x.graph, x.graph->add({std::move(op), {x.node}, x.width(), rows})};
}

int size_of(const Constant& constant) { return static_cast<int>(constant->size()); }
bool is_null_or_sized(const Constant& constant, int size) { return !constant || size_of(constant) == size; }

/// `count` runs, of which the i-th starts at `start_of(i)`.
Value record_pick(Value x, int size, int count, auto start_of, bool repeats = false) {
    std::vector<float> starts(count);
    for (int i = 0; i < count; ++i) {
        QUERN_ASSERT(start_of(i) >= 0 && start_of(i) + (repeats ? 1 : size) <= x.width());
        starts[i] = static_cast<float>(start_of(i));
    }
    return record(op::Pick{size, make_constant(std::move(starts)), repeats}, {x}, count * size);
}

/// Of queries for a latent cache.
int count_heads(Value queries, Cache cache) {
    const CacheSpec spec = queries.graph->caches[cache.index];
    QUERN_ASSERT(spec.latent > 0 && spec.heads == 1 && spec.window == 0 && queries.width() % spec.head_size == 0);
    return queries.width() / spec.head_size;
}

int declare_slot(Value writer, SlotSpec spec) {
    QUERN_ASSERT(writer.rows() == Rows{});
    writer.graph->slots.push_back(spec);
    return static_cast<int>(writer.graph->slots.size()) - 1;
}

}  // namespace

Value lookup(Graph& graph, op::Lookup table) {
    const int width = columns_of(table.table);
    const Rows::Of of = table.by == op::Lookup::By::Label ? Rows::Of::Patches : Rows::Of::Tokens;
    return record_source(graph, std::move(table), width, of);
}

Value angles(Graph& graph, op::Angles rotation) {
    const int width = 2 * size_of(rotation.frequencies);
    return record_source(graph, std::move(rotation), width);
}

Value sharpness(Graph& graph, op::Sharpness growth) { return record_source(graph, growth, 1); }

Value or_supplied(Value x) { return record(op::Supplied{}, {x}, x.width()); }

Value patch_pixels(Graph& graph, int width) { return record_source(graph, op::Supplied{}, width, Rows::Of::Patches); }

Value earlier_features(Graph& graph, int width) { return record_source(graph, op::Supplied{}, width); }

Value end_layer(Value x) {
    x.graph->layer_ends.push_back(x.node);
    return x;
}

Value end_stack(Value x) {
    x.graph->features = x.node;
    return x;
}

Value normalize(Value x, op::Norm norm) {
    QUERN_ASSERT(x.width() % norm.size == 0 && is_null_or_sized(norm.gain, norm.size) &&
                 is_null_or_sized(norm.bias, norm.size));
    return record(std::move(norm), {x}, x.width());
}

Value project(Value x, op::Projection projection) {
    const int width = rows_of(projection.weight);
    QUERN_ASSERT(x.width() == columns_of(projection.weight) && is_null_or_sized(projection.bias, width));
    op::Linear linear;
    linear.parts.push_back(std::move(projection));
    return record(std::move(linear), {x}, width);
}

Value project_heads(Value x, op::HeadLinear projections) {
    const auto heads = static_cast<int>(projections.heads.size());
    const Matrix first = projections.heads.front().weight;
    QUERN_ASSERT(x.width() == heads * columns_of(first));
    return record(std::move(projections), {x}, heads * rows_of(first));
}

Value rotate(Value x, Value angles, op::Rotate rotation) {
    QUERN_ASSERT(x.width() % rotation.head_size == 0 && angles.width() == 2 * rotation.pairs &&
                 angles.width() <= rotation.head_size);
    return record(rotation, {x, angles}, x.width());
}

Value sum(Value x, int size) {
    QUERN_ASSERT(x.width() % size == 0);
    return record(op::Sum{size}, {x}, x.width());
}

Value mean(Value x) { return sum(x, x.width()) * (1.0 / x.width()); }

Value mix(Value matrix, Value vectors, int size) {
    const int count = vectors.width() / size;
    QUERN_ASSERT(vectors.width() % size == 0 && matrix.width() % count == 0);
    return record(op::Mix{size}, {matrix, vectors}, matrix.width() / count * size);
}

Value route(Value logits, op::Route routing) {
    const int experts = logits.width();
    const auto [groups, kept, judged_by] = routing.groups;
    QUERN_ASSERT(experts <= op::Route::kMostExperts && experts % groups == 0 && routing.chosen > 0 &&
                 routing.chosen <= experts / groups * kept && is_null_or_sized(routing.bias, experts) &&
                 is_null_or_sized(routing.scales, experts));
    return record(std::move(routing), {logits}, logits.width());
}

Value experts(Value x, Value weights, op::Experts mixture) {
    QUERN_ASSERT(weights.width() == std::ssize(mixture.experts) &&
                 x.width() == columns_of(mixture.experts[0].gate.weight));
    const int width = rows_of(mixture.experts[0].down.weight);
    return record(std::move(mixture), {x, weights}, width);
}

Value combine(Function function, Value x, const Operand& operand) {
    if (const auto* value = std::get_if<Value>(&operand.held_)) {
        QUERN_ASSERT(value->width() == x.width());
        return record(op::Elementwise{{{function, 1}}}, {x, *value}, x.width());
    }
    const auto* number = std::get_if<double>(&operand.held_);
    const Constant features = number != nullptr ? make_constant(std::vector(x.width(), static_cast<float>(*number)))
                                                : std::get<Constant>(operand.held_);
    QUERN_ASSERT(size_of(features) == x.width());
    return record(op::Elementwise{{{function, 0, features}}}, {x}, x.width());
}

Value times_sparse(Value x, Value sparse) {
    const Value product = x * sparse;
    std::get<op::Elementwise>(product.graph->nodes[product.node].op).steps.front().is_sparse = true;
    return product;
}

Value activate(Function function, Value x) {
    QUERN_ASSERT(!takes_operand(function));
    return record(op::Elementwise{{{function}}}, {x}, x.width());
}

Value slice(Value x, int offset, int width) {
    QUERN_ASSERT(offset >= 0 && offset + width <= x.width());
    return record(op::Slice{offset}, {x}, width);
}

Value slice_heads(Value x, int head_size, int offset, int width) {
    return record_pick(x, width, x.width() / head_size, [&](int head) { return head * head_size + offset; });
}

Value pick(Value x, int size, const std::vector<int>& runs) {
    return record_pick(x, size, static_cast<int>(runs.size()), [&](int i) { return runs[i] * size; });
}

Value spread(Value x, int times) { return record_pick(x, times, x.width(), std::identity(), /*repeats=*/true); }

Value join(const std::vector<Value>& values) { return interleave(values, 0); }

Value interleave(const std::vector<Value>& values, int size) {
    int width = 0;
    for (const Value value : values) {
        QUERN_ASSERT(size == 0 || (values[0].width() % size == 0 && value.width() % (values[0].width() / size) == 0));
        width += value.width();
    }
    return values.size() == 1 ? values[0] : record(op::Join{size}, values, width);
}

Value repeat(Value x, int size, int times) { return interleave(std::vector(times, x), size); }

Value real_patches(Value x) {
    QUERN_ASSERT(x.rows() == Rows{Rows::Of::Patches});
    return record_selection(op::KeepWanted{}, x, {Rows::Of::Patches, true});
}

Value sighted_tokens(Value x) {
    QUERN_ASSERT(x.rows() == Rows{});
    return record_selection(op::KeepSighted{}, x, {Rows::Of::SightedTokens});
}

Value merge_sighted(Value x, Value sighted) {
    QUERN_ASSERT(x.rows() == Rows{} && sighted.rows() == Rows{Rows::Of::SightedTokens} && x.width() == sighted.width());
    return {x.graph, x.graph->add({op::MergeSighted{}, {x.node, sighted.node}, x.width(), x.rows()})};
}

Cache declare_cache(Graph& graph, CacheSpec spec) {
    graph.caches.push_back(spec);
    return {static_cast<int>(graph.caches.size()) - 1};
}

void store(Cache cache, Value keys, Value values) {
    const CacheSpec spec = keys.graph->caches[cache.index];
    const Rows owners =
        spec.of == CacheSpec::Of::Sequence ? Rows{} : Rows{Rows::Of::Patches, spec.of == CacheSpec::Of::Image};
    QUERN_ASSERT(keys.width() == spec.heads * spec.head_size && values.width() == keys.width() &&
                 keys.rows() == owners);
    record(op::Store{cache.index}, {keys, values}, 0);
}

Value attend(Value queries, Cache cache, op::Attend scoring) {
    const CacheSpec spec = queries.graph->caches[cache.index];
    QUERN_ASSERT(queries.width() % (spec.heads * spec.head_size) == 0);
    QUERN_ASSERT((spec.of == CacheSpec::Of::Image) == (queries.rows().of == Rows::Of::SightedTokens));
    QUERN_ASSERT((spec.of == CacheSpec::Of::Tower) == (queries.rows().of == Rows::Of::Patches));
    const int heads = queries.width() / spec.head_size;
    QUERN_ASSERT(spec.latent == 0 && is_null_or_sized(scoring.slopes, heads) && is_null_or_sized(scoring.sinks, heads));
    QUERN_ASSERT(is_null_or_sized(scoring.by_distance, heads * (2 * scoring.reach + 1)));
    scoring.cache = cache.index;
    return record(std::move(scoring), {queries}, queries.width());
}

Value attend(Value queries, Cache cache, float scale, float cap) {
    return attend(queries, cache, {.scale = scale, .cap = cap});
}

void store_latent(Cache cache, Value keys) {
    QUERN_ASSERT(count_heads(keys, cache) == 1);
    record(op::Store{cache.index}, {keys}, 0);
}

Value select_positions(Value queries, Value head_weights, Cache cache, int count) {
    QUERN_ASSERT(head_weights.width() == count_heads(queries, cache));
    return record(op::Select{cache.index, head_weights.width()}, {queries, head_weights}, count);
}

Value attend_latent(Value queries, Cache cache, float scale, std::optional<Value> positions) {
    std::vector inputs{queries};
    if (positions) inputs.push_back(*positions);
    const int width = count_heads(queries, cache) * queries.graph->caches[cache.index].latent;
    return record(op::AttendLatent{cache.index, scale, positions ? positions->width() : 0}, inputs, width);
}

Value previous(Value x) { return record(op::Previous{declare_slot(x, {.columns = x.width()})}, {x}, x.width()); }

Value convolve(Value x, Constant taps) {
    QUERN_ASSERT(size_of(taps) % x.width() == 0 && size_of(taps) > x.width() &&
                 size_of(taps) / x.width() <= op::Convolve::kMostTaps);
    const int slot = declare_slot(x, {.rows = size_of(taps) / x.width() - 1, .columns = x.width()});
    return record(op::Convolve{slot, std::move(taps)}, {x}, x.width());
}

Value scan(Value x, Value step, Value write, Value read, Constant rates) {
    QUERN_ASSERT(step.width() == x.width() && read.width() == write.width() &&
                 size_of(rates) == write.width() * x.width());
    const int slot = declare_slot(x, {.rows = write.width(), .columns = x.width()});
    return record(op::Scan{slot, std::move(rates)}, {x, step, write, read}, x.width());
}

Value recur(const Recurrence& recurrence) {
    const int size = recurrence.head_size;
    const int width = recurrence.query.width();
    std::vector inputs{recurrence.query, recurrence.decay, recurrence.key, recurrence.value};
    if (recurrence.removal) inputs.insert(inputs.end(), {recurrence.removal->probe, recurrence.removal->erase});
    for (const Value input : inputs) QUERN_ASSERT(input.width() == width && width % size == 0);
    return record(op::Recur{declare_slot(inputs[0], {width / size, size, size}), recurrence.read}, inputs, width);
}

}  // namespace quern
