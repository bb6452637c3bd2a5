#include <cmath>

#include "backend/cuda/encoder.h"
#include "base/error.h"

namespace quern::cuda {

namespace {

void require_head_within(int size, int largest) {
    if (size > largest) fail("a GPU takes heads of at most {} features, not {}; add --device cpu", largest, size);
}

row::Hadamard hadamard(ConstView x, View y, int width, int size) {
    return {x, y, width, size, static_cast<float>(1 / std::sqrt(size))};
}

}  // namespace

ConstView Encoder::rotated(ConstView x, int width, int size) {
    if (size == 1) return x;
    const View y = scratch<float>(Use::Rotated, own_rows(), width);
    add(hadamard(x, y, width, size));
    return y;
}

void Encoder::encode(const op::Store& op) {
    const int head_size = resources_.graph.caches[op.cache].head_size;
    const int width = input_node(0).width;
    const Field page = field({About::OwnPage, resources_.capacity.state.group_of_cache[op.cache]});
    for (int index = 0;
         const CachePlane& plane : {resources_.state.keys(op.cache), resources_.state.values(op.cache)}) {
        const int size = resources_.capacity.kv_type.rotation_size(plane.type, head_size);
        add(row::Store{rotated(input(index++), width, size), width, head_size, plane, page, field({About::Position})});
    }
}

void Encoder::attend_by_spans(const Attention& attention) {
    // Enough blocks to keep the memory busy, if the rows see that many spans.
    const int wanted_blocks = 4 * resources_.gpu.multiprocessors;
    const int64_t tasks =
        int64_t{attention.rows} * attention.heads * divide_up(attention.group, SpanAttention::kQueries);
    const auto shares = static_cast<int>(std::clamp<int64_t>(wanted_blocks / tasks, 1, SpanAttention::kMostShares));
    const size_t floats = size_t{SpanAttention::kQueries} * wanted_blocks * (attention.head_size + 2);
    launch(SpanAttention{attention, shares, memory_.array<float>({Use::Partials, 0}, floats),
                         memory_.array<int>({Use::Arrivals, 0}, wanted_blocks)});
}

void Encoder::encode(const op::Attend& op) {
    const CacheSpec& spec = resources_.graph.caches[op.cache];
    require_head_within(spec.head_size, SpanAttention::kLargestHead);
    const int width = node().width;
    const CachePlane keys = resources_.state.keys(op.cache);
    const CachePlane values = resources_.state.values(op.cache);
    const KvType& type = resources_.capacity.kv_type;
    const int value_rotation = type.rotation_size(values.type, spec.head_size);
    const Field sight = field({About::Sight, resources_.capacity.state.group_of_cache[op.cache]});
    const Attention attention{
        .rows = count(own_rows()),
        .queries = rotated(input(0), width, type.rotation_size(keys.type, spec.head_size)),
        .results = value_rotation > 1 ? scratch<float>(Use::Results, own_rows(), width) : output(),
        .heads = spec.heads,
        .group = width / (spec.heads * spec.head_size),
        .head_size = spec.head_size,
        .scale = op.scale,
        .cap = op.cap,
        .keys = keys,
        .values = values,
        .pages = resources_.tables.pages(),
        .first_page = sight,
        .begin = sight + 1,
        .end = sight + 2};

    const int tiles = resources_.tables.shape().tiles[node().rows.index()];
    const bool may_round = keys.type != TensorType::F32 && values.type != TensorType::F32;
    if (tiles > 0 && may_round && spec.head_size <= TiledAttention::kLargestHead) {
        launch(TiledAttention{attention, resources_.tables.tiles(node().rows), tiles});
    } else {
        attend_by_spans(attention);
    }
    if (value_rotation > 1) add(hadamard(attention.results, output(), width, value_rotation));
}

Slots Encoder::slots(int slot) const {
    return {resources_.state.slots(slot), resources_.tables.sequences(), resources_.tables.shape().sequences};
}

void Encoder::encode(const op::Previous& op) {
    launch(Previous{count(own_rows()), input(0), output(), node().width, slots(op.slot), field({About::Sequence})});
}

void Encoder::encode(const op::Recur& op) {
    using enum op::Recur::Input;
    const SlotSpec& spec = resources_.graph.slots[op.slot];
    require_head_within(spec.columns, Recurrence::kLargestHead);
    const bool erases = node().inputs.size() > Probe;
    launch(Recurrence{spec.heads, spec.columns, op.read == op::Recur::Read::BeforeUpdate, input(Query), input(Decay),
                      input(Key), input(Value), erases ? input(Probe) : ConstView(),
                      erases ? input(Erase) : ConstView(), output(), slots(op.slot)});
}

}  // namespace quern::cuda
