// Attention over one span of positions.
//
// The queries of a tile may see different positions. The tile computes all that any of them sees, and gives the
// others a weight of exactly zero, so a query's result does not depend on its neighbours.
#pragma once

#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/functions.h"

namespace quern::cpu {

/// Turns the scores at [begin, end), both multiples of the strip size, into weights relative to the largest.
template <class V>
void weigh_scores(float* scores, int begin, int end, SpanAttention::Visible visible, float* result) {
    using Floats = typename V::Floats;
    const auto hidden = splat<Floats>(-__builtin_inff());
    Floats largest = hidden;
    for (int i = begin; i < end; i += V::kLanes) {
        auto score = load<Floats>(scores + i);
        if (i < visible.begin || i + V::kLanes > visible.end) {
            const auto position = lane_indices<V>() + i;
            score = ((position >= visible.begin) & (position < visible.end)) ? score : hidden;
            store(scores + i, score);
        }
        largest = V::max(largest, score);
    }
    const float shift = largest_lane<V>(largest);
    Floats total{};
    for (int i = begin; i < end; i += V::kLanes) {
        const Floats weight = exponential<V>(load<Floats>(scores + i) - shift);
        store(scores + i, weight);
        total += weight;
    }
    result[SpanAttention::kLargest] = shift;
    result[SpanAttention::kTotal] = sum_of_lanes<V>(total);
}

template <class V, class Format, int kQueries, Source kSource>
void attend_tile(const SpanAttention& span, int first_query) {
    constexpr size_t kColumnBytes = StripBlock<V, Format::kLayout>::kBytes;
    const SpanAttention::Visible* visible = span.visible + first_query;
    int begin = kSpanPositions;
    int end = 0;
    for (int query = 0; query < kQueries; ++query) {
        if (visible[query].begin >= visible[query].end) continue;
        begin = visible[query].begin < begin ? visible[query].begin : begin;
        end = visible[query].end > end ? visible[query].end : end;
    }
    if (begin >= end) return;

    alignas(64) float storage[kQueries][kSpanPositions];
    const View scores{storage[0], kSpanPositions};
    const int strips_begin = begin / kStripRows * kStripRows;
    const int strips_end = (end + kStripRows - 1) / kStripRows * kStripRows;
    for (int position = strips_begin; position < strips_end; position += kStripRows) {
        const std::byte* strip = span.keys[position / kPagePositions] +
                                 position % kPagePositions / kStripRows * kColumnBytes * span.head_size;
        float_tile<V, Format, kQueries, Into::Store, kSource>(strip, span.head_size, span.queries.row(first_query),
                                                              span.queries.stride, scores.from(0, position));
    }

    const View results = span.results.from(first_query, 0);
    const int feature_strips = (span.head_size + kStripRows - 1) / kStripRows;
    for (int query = 0; query < kQueries; ++query) {
        weigh_scores<V>(scores.row(query), strips_begin, strips_end, visible[query], results.row(query));
        std::memset(results.row(query) + SpanAttention::kValues, 0, sizeof(float) * feature_strips * kStripRows);
    }

    // Stopping exactly at `end` matters: later columns hold another sequence's leftovers, and 0 * NaN is not 0.
    for (int position = begin; position < end;) {
        const int page = position / kPagePositions;
        const int stop = (page + 1) * kPagePositions < end ? (page + 1) * kPagePositions : end;
        for (int strip = 0; strip < feature_strips; ++strip) {
            float_tile<V, Format, kQueries, Into::Add, kSource>(
                span.values[page] + (strip * kPagePositions + position % kPagePositions) * kColumnBytes,
                stop - position, scores.data + position, scores.stride,
                results.from(0, SpanAttention::kValues + strip * kStripRows));
        }
        position = stop;
    }
}

template <class V, class Format>
[[gnu::flatten]] void attend_span_of(const SpanAttention& span) {
    // A lone tile, as in decoding, finds the span in memory. The next tiles find it in the cache.
    if (span.count <= kFloatTile<V>) {
        for_each_tile<kFloatTile<V>>(
            span.count, [&](int query, auto tile) { attend_tile<V, Format, tile, Source::Memory>(span, query); });
    } else {
        for_each_tile<kFloatTile<V>>(
            span.count, [&](int query, auto tile) { attend_tile<V, Format, tile, Source::Cache>(span, query); });
    }
}

template <class V>
void attend_span(TensorType cache, const SpanAttention& span) {
    cache == TensorType::F16 ? attend_span_of<V, format::F16>(span) : attend_span_of<V, format::F32>(span);
}

}  // namespace quern::cpu
