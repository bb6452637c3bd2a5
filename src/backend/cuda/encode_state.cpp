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
    const CacheSpec& spec = resources_.graph.caches[op.cache];
    const int width = input_node(0).width;
    const Field page = field({About::OwnPage, resources_.capacity.state.group_of_cache[op.cache]});
    for (int index = 0; index < std::ssize(node().inputs); ++index) {
        const CachePlane plane = index == 0 ? resources_.state.keys(op.cache) : resources_.state.values(op.cache);
        const int size = resources_.capacity.kv_type.rotation_size(plane.type, spec);
        add(row::Store{rotated(input(index), width, size), width, spec.head_size, plane, page,
                       field({About::Position})});
    }
}

Attention Encoder::attention_over(int cache) {
    const CacheSpec& spec = resources_.graph.caches[cache];
    require_head_within(spec.head_size, SpanAttention::kLargestHead);
    const int width = input_node(0).width;
    const CachePlane keys = resources_.state.keys(cache);
    const Field sight = field({About::Sight, resources_.capacity.state.group_of_cache[cache]});
    return {.rows = count(own_rows()),
            .queries = rotated(input(0), width, resources_.capacity.kv_type.rotation_size(keys.type, spec)),
            .results = output(),
            .heads = spec.heads,
            .group = width / (spec.heads * spec.head_size),
            .head_size = spec.head_size,
            .keys = keys,
            .values = resources_.state.values(cache),
            .pages = resources_.tables.pages(),
            .first_page = sight,
            .begin = sight + 1,
            .end = sight + 2};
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

void Encoder::attend(Attention attention, int cache) {
    const int width = input_node(0).width;
    const View results = attention.results;
    const int rotation =
        resources_.capacity.kv_type.rotation_size(attention.values.type, resources_.graph.caches[cache]);
    if (rotation > 1) attention.results = scratch<float>(Use::Results, own_rows(), width);

    const int tiles = resources_.tables.shape().tiles[node().rows.index()];
    const bool may_round = attention.keys.type != TensorType::F32 && attention.values.type != TensorType::F32;
    if (tiles > 0 && may_round && attention.head_size <= TiledAttention::kLargestHead && attention.most_read == 0) {
        launch(TiledAttention{attention, resources_.tables.tiles(node().rows), tiles});
    } else {
        attend_by_spans(attention);
    }
    if (rotation > 1) add(hadamard(attention.results, results, width, rotation));
}

void Encoder::encode(const op::Attend& op) {
    Attention attention = attention_over(op.cache);
    attention.scale = op.scale;
    attention.cap = op.cap;
    attention.slopes = memory_.constant(op.slopes);
    attention.sinks = memory_.constant(op.sinks);
    attention.by_distance = memory_.constant(op.by_distance);
    attention.reach = op.reach;
    if (op.slopes || op.by_distance) attention.position = field({About::Position});
    attend(attention, op.cache);
}

/// Whole keys serve as values, and the features past the latent are then dropped.
void Encoder::encode(const op::AttendLatent& op) {
    Attention attention = attention_over(op.cache);
    attention.scale = op.scale;
    attention.most_read = op.most_read;
    if (op.most_read > 0) attention.listed = input(1);
    attention.results = scratch<float>(Use::Hidden, own_rows(), input_node(0).width);
    attend(attention, op.cache);
    add(row::Pick{attention.results, output(), node().width, resources_.graph.caches[op.cache].latent, nullptr,
                  attention.head_size});
}

void Encoder::encode(const op::Select& op) {
    Attention attention = attention_over(op.cache);
    attention.most_read = node().width;
    const StateLayout& state = resources_.capacity.state;
    const int blocks = std::min(attention.rows, Selection::kMostBlocks);
    const size_t longest = size_t{kPage} * state.groups[state.group_of_cache[op.cache]].pages_in_sight;
    launch(Selection{attention, input(1), blocks, memory_.rows<uint32_t>({Use::PositionScores, 0}, blocks, longest)});
}

Slots Encoder::slots(int slot) {
    return {resources_.state.slots(slot), resources_.tables.sequences(), resources_.tables.shape().sequences,
            field({About::KeptSlot})};
}

void Encoder::encode(const op::Previous& op) {
    launch(Previous{count(own_rows()), input(0), output(), node().width, slots(op.slot), field({About::Sequence})});
}

void Encoder::encode(const op::Convolve& op) {
    launch(Convolution{input(0), output(), node().width, resources_.graph.slots[op.slot].rows,
                       memory_.constant(op.taps), slots(op.slot)});
}

void Encoder::encode(const op::Scan& op) {
    using enum op::Scan::Input;
    launch(StateScan{input(X), input(StepSize), input(Write), input(Read), output(), node().width,
                     resources_.graph.slots[op.slot].rows, memory_.constant(op.rates), slots(op.slot)});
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
