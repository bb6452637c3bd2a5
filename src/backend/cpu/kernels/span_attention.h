// Attention over one span of positions.
//
// The queries of a tile may see different positions. The tile computes all that any of them sees, and gives the
// others a weight of exactly zero, so a query's result does not depend on its neighbours.
#pragma once

#include "backend/cpu/kernels/coded_cache.h"
#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/functions.h"

namespace quern::cpu {

template <class V>
[[gnu::noinline]] void cap_scores(float* scores, int begin, int end, float cap) {
    for (int i = begin; i < end; i += V::kLanes)
        store(scores + i, cap * hyperbolic_tangent<V>(load<typename V::Floats>(scores + i) / cap));
}

template <class V>
[[gnu::noinline]] void slope_scores(float* scores, int begin, int end, float slope, int own_position) {
    using Floats = typename V::Floats;
    for (int i = begin; i < end; i += V::kLanes) {
        const Floats distance = __builtin_convertvector(lane_indices<V>() + (i - own_position), Floats);
        store(scores + i, V::fma(distance, splat<Floats>(slope), load<Floats>(scores + i)));
    }
}

template <class V>
[[gnu::noinline]] void add_by_distance(float* scores, int begin, int end, const float* gains, int reach,
                                       int own_position) {
    using Floats = typename V::Floats;
    for (int i = begin; i < end; i += V::kLanes) {
        int after = i - own_position;
        after = after > reach ? reach : after;
        after = after < -reach - V::kLanes ? -reach - V::kLanes : after;
        store(scores + i, load<Floats>(scores + i) + load<Floats>(gains + after));
    }
}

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

/// Calls `on_floats(Format)`, or `on_codes(bits)` with a compile-time constant.
template <class OnFloats, class OnCodes>
void with_cache_type(TensorType type, OnFloats on_floats, OnCodes on_codes) {
    if (type == TensorType::F16) return on_floats(format::F16{});
    if (type == TensorType::F32) return on_floats(format::F32{});
    if (type == TensorType::Q8_0) return on_codes(std::integral_constant<int, 8>{});
    on_codes(std::integral_constant<int, 4>{});
}

/// Calls `visit(page, begin, end)` for each page's part of some positions, counted from the start of that page.
template <class Visit>
void for_each_page(SpanAttention::Visible positions, Visit visit) {
    for (int page = positions.begin / kPagePositions; page * kPagePositions < positions.end; ++page) {
        const int begin = positions.begin - page * kPagePositions;
        const int end = positions.end - page * kPagePositions;
        visit(page, begin > 0 ? begin : 0, end < kPagePositions ? end : kPagePositions);
    }
}

inline SpanAttention::Visible whole_strips(SpanAttention::Visible positions) {
    return {positions.begin / kStripRows * kStripRows, round_up(positions.end, kStripRows)};
}

/// Scores whole strips, so also some positions around those that are `seen`. Pages of floats take turns, strip by
/// strip.
template <class V, int kQueries, class Ahead>
void score_keys(TensorType type, const SpanAttention& span, SpanAttention::Visible seen, ConstView queries, View scores,
                Ahead& ahead) {
    const SpanAttention::Visible strips = whole_strips(seen);
    const auto on_floats = [&]<class Format>(Format) {
        constexpr size_t kColumnBytes = StripBlock<V, Format::kLayout>::kBytes;
        for (int row = 0; row < kPagePositions; row += kStripRows) {
            for_each_page(strips, [&](int page, int begin, int end) {
                if (row < begin || row >= end) return;
                float_tile<V, Format, kQueries, Into::Store>(
                    {span.keys[page] + row / kStripRows * kColumnBytes * span.head_size}, span.head_size, queries.data,
                    queries.stride, scores.from(0, page * kPagePositions + row), ahead);
            });
        }
    };
    with_cache_type(type, on_floats, [&](auto bits) {
        const int first = seen.begin / kPagePositions;
        if (std::is_same_v<Ahead, ReadAhead<V>>)
            prefetch_lines(span.keys[first], CodedPage{span.head_size, bits}.bytes());
        for_each_page(strips, [&](int page, int begin, int end) {
            const std::byte* next = (page + 1) * kPagePositions < seen.end ? span.keys[page + 1] : span.values[first];
            score_coded_keys<V, bits, kQueries>(span.head_size, {span.keys[page], next}, begin, end, queries,
                                                scores.from(0, page * kPagePositions));
        });
    });
}

/// The weights around the positions that are `seen`, up to whole strips, are zero.
template <class V, int kQueries>
void add_values(TensorType type, const SpanAttention& span, SpanAttention::Visible seen, ConstView weights,
                View results, auto& ahead) {
    const auto on_floats = [&]<class Format>(Format) {
        constexpr size_t kColumnBytes = StripBlock<V, Format::kLayout>::kBytes;
        // Stopping exactly at `end` matters: later columns hold another sequence's leftovers, and 0 * NaN is not 0.
        for (int strip = 0; strip * kStripRows < span.head_size; ++strip) {
            for_each_page(seen, [&](int page, int begin, int end) {
                float_tile<V, Format, kQueries, Into::Add>(
                    {span.values[page] + (strip * kPagePositions + begin) * kColumnBytes}, end - begin,
                    weights.data + page * kPagePositions + begin, weights.stride, results.from(0, strip * kStripRows),
                    ahead);
            });
        }
    };
    with_cache_type(type, on_floats, [&](auto bits) {
        for_each_page(whole_strips(seen), [&](int page, int begin, int end) {
            const std::byte* next = span.values[(page + 1) * kPagePositions < seen.end ? page + 1 : page];
            add_coded_values<V, bits, kQueries>(span.head_size, {span.values[page], next}, begin, end,
                                                weights.from(0, page * kPagePositions), results);
        });
    });
}

template <class V, int kQueries, class Ahead>
[[gnu::flatten, gnu::noinline]] void attend_tile(const KvType& cache, const SpanAttention& span, int first_query) {
    const SpanAttention::Visible* visible = span.visible + first_query;
    int begin = kSpanPositions;
    int end = 0;
    for (int query = 0; query < kQueries; ++query) {
        if (visible[query].begin >= visible[query].end) continue;
        begin = visible[query].begin < begin ? visible[query].begin : begin;
        end = visible[query].end > end ? visible[query].end : end;
    }
    if (begin >= end) return;

    // A head's values follow its keys, and the next head follows them, so each page is one stream.
    const int first_page = begin / kPagePositions;
    Ahead ahead({&span.keys[first_page], &span.keys[(end - 1) / kPagePositions] + 1}, 0,
                sizeof(uint16_t) * kStripRows * span.head_size);
    alignas(64) float storage[kQueries][kSpanPositions];
    const View scores{storage[0], kSpanPositions};
    score_keys<V, kQueries>(cache.keys, span, {begin, end}, span.queries.from(first_query, 0), scores, ahead);

    const SpanAttention::Visible strips = whole_strips({begin, end});
    const View results = span.results.from(first_query, 0);
    for (int query = 0; query < kQueries; ++query) {
        if (span.cap > 0) cap_scores<V>(scores.row(query), strips.begin, strips.end, span.cap);
        if (span.slopes != nullptr) {
            slope_scores<V>(scores.row(query), strips.begin, strips.end, span.slopes[first_query + query],
                            span.positions[first_query + query]);
        }
        if (span.by_distance != nullptr) {
            add_by_distance<V>(scores.row(query), strips.begin, strips.end, span.by_distance[first_query + query],
                               span.reach, span.positions[first_query + query]);
        }
        weigh_scores<V>(scores.row(query), strips.begin, strips.end, visible[query], results.row(query));
        std::memset(results.row(query) + SpanAttention::kValues, 0,
                    sizeof(float) * round_up(span.head_size, kStripRows));
    }
    add_values<V, kQueries>(cache.values, span, {begin, end}, scores, results.from(0, SpanAttention::kValues), ahead);
}

template <class V>
[[gnu::flatten]] void attend_span(const KvType& cache, const SpanAttention& span) {
    // A lone tile, as in decoding, finds the span in memory. The next tiles find it in the cache.
    if (span.count <= kFloatTile<V>) {
        for_each_tile<kFloatTile<V>>(
            span.count, [&](int query, auto tile) { attend_tile<V, tile, ReadAhead<V>>(cache, span, query); });
    } else {
        for_each_tile<kFloatTile<V>>(
            span.count, [&](int query, auto tile) { attend_tile<V, tile, NoReadAhead>(cache, span, query); });
    }
}

}  // namespace quern::cpu
