// op::Attend. A task is a tile of queries that share a sequence and a cached head.
//
// A tile's spans are computed apart and merged in order. With plenty of tiles, one task does all of a tile's spans.
// With few, as in decoding, the spans are spread over the team first. The arithmetic is the same either way.
#include <algorithm>
#include <cmath>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

constexpr int kTileQueries = 96;
/// Room for the results of spans that are spread over the team.
constexpr size_t kSpreadBytes = size_t{16} << 20;

/// Queries are numbered row * group + (index among the heads that share a cached head).
struct Tile {
    int first_query = 0;
    int count = 0;
    int first_span = 0;
    int end_span = 0;
};

/// Folds one span's result into the running one, each relative to its own largest score.
void merge(float* running, const float* span, int head_size) {
    const float largest = std::max(running[SpanAttention::kLargest], span[SpanAttention::kLargest]);
    const float keep = std::exp(running[SpanAttention::kLargest] - largest);
    const float take = std::exp(span[SpanAttention::kLargest] - largest);
    running[SpanAttention::kLargest] = largest;
    running[SpanAttention::kTotal] = running[SpanAttention::kTotal] * keep + span[SpanAttention::kTotal] * take;
    for (int i = SpanAttention::kValues; i < SpanAttention::kValues + head_size; ++i)
        running[i] = running[i] * keep + span[i] * take;
}

class AttendRoutine : public Routine {
public:
    AttendRoutine(const op::Attend& op, const Node& node, const Resources& resources)
        : resources_(resources),
          op_(op),
          spec_(resources.caches[op.cache]),
          group_(node.width / (spec_.heads * spec_.head_size)),
          stride_(SpanAttention::kValues + round_up(spec_.head_size, kStripRows)) {}

    Scratch scratch() const override { return {kSpreadBytes, 3 * kTileQueries * stride_}; }

    void run(const Work& work, Worker& worker) const override {
        int tiles = 0;
        int most_queries = 0;
        int most_spans = 0;
        for (Tile tile = tile_at(work, 0); tile.count > 0; tile = next(work, tile), ++tiles) {
            most_queries = std::max(most_queries, tile.count);
            most_spans = std::max(most_spans, tile.end_span - tile.first_span);
        }
        const int tasks = tiles * spec_.heads;
        const size_t result_floats = most_queries * stride_;
        const bool spread = most_spans > 1 && tasks < 4 * worker.team_size() &&
                            sizeof(float) * result_floats * tasks * most_spans <= kSpreadBytes;
        const auto spread_results = [&](int task, int span) {
            return View{reinterpret_cast<float*>(work.shared) + (task * most_spans + span) * result_floats, stride_};
        };

        if (spread) {
            worker.for_each(tasks * most_spans, [&](int piece) {
                const int task = piece / most_spans;
                const int span = piece % most_spans;
                const Tile tile = nth_tile(work, task % tiles);
                if (tile.first_span + span >= tile.end_span) return;
                load_queries(work, tile, task / tiles);
                attend(work, tile, task / tiles, tile.first_span + span, spread_results(task, span));
            });
        }
        worker.for_each(tasks, [&](int task) {
            const Tile tile = nth_tile(work, task % tiles);
            const int head = task / tiles;
            if (!spread) load_queries(work, tile, head);
            merge_spans(work, tile, head, [&](int span) {
                return spread ? spread_results(task, span - tile.first_span)
                              : attend(work, tile, head, span, own(work, kSpanResults));
            });
        });
    }

private:
    /// The three parts of a worker's scratch memory.
    static constexpr int kQueries = 0;
    static constexpr int kSpanResults = 1;
    static constexpr int kMerged = 2;
    View own(const Work& work, int part) const { return {work.own + part * kTileQueries * stride_, stride_}; }

    int position_of(const Work& work, int query) const { return work.rows.positions[query / group_]; }
    int column_of(int query, int head) const { return (head * group_ + query % group_) * spec_.head_size; }

    /// Empty past the last query.
    Tile tile_at(const Work& work, int first_query) const {
        const std::vector<int>& sequences = work.rows.sequences;
        if (first_query / group_ == work.rows.size()) return {};
        const auto end_row = std::ranges::upper_bound(sequences, sequences[first_query / group_]) - sequences.begin();
        const int count = std::min(kTileQueries, static_cast<int>(end_row) * group_ - first_query);
        return {first_query, count, spec_.first_visible(position_of(work, first_query)) / kSpanPositions,
                position_of(work, first_query + count - 1) / kSpanPositions + 1};
    }
    Tile next(const Work& work, const Tile& tile) const { return tile_at(work, tile.first_query + tile.count); }
    Tile nth_tile(const Work& work, int index) const {
        Tile tile = tile_at(work, 0);
        while (index-- > 0) tile = next(work, tile);
        return tile;
    }

    SpanAttention::Visible visible(int position, int span) const {
        const int start = span * kSpanPositions;
        return {std::max(spec_.first_visible(position) - start, 0), std::min(position + 1 - start, kSpanPositions)};
    }

    void load_queries(const Work& work, const Tile& tile, int head) const {
        for (int i = 0; i < tile.count; ++i) {
            const int query = tile.first_query + i;
            const float* x = work.inputs[0].row(query / group_) + column_of(query, head);
            std::transform(x, x + spec_.head_size, own(work, kQueries).row(i),
                           [scale = op_.scale](float q) { return q * scale; });
        }
    }

    /// Returns `results`.
    View attend(const Work& work, const Tile& tile, int head, int span, View results) const {
        std::array<SpanAttention::Visible, kTileQueries> ranges{};
        for (int i = 0; i < tile.count; ++i) ranges[i] = visible(position_of(work, tile.first_query + i), span);
        SpanAttention job{spec_.head_size, tile.count, own(work, kQueries), ranges.data(), {}, {}, results};
        const std::span<const PageId> table = work.batch.page_tables[work.rows.sequences[tile.first_query / group_]];
        for (int i = ranges[0].begin / kPagePositions; i * kPagePositions < ranges[tile.count - 1].end; ++i) {
            job.keys[i] = resources_.pages.keys(op_.cache, head, table[span * kSpanPages + i]);
            job.values[i] = resources_.pages.values(op_.cache, head, table[span * kSpanPages + i]);
        }
        resources_.kernels.attend(resources_.pages.type(), job);
        return results;
    }

    template <class ResultsOf>
    void merge_spans(const Work& work, const Tile& tile, int head, ResultsOf results_of) const {
        const View merged = own(work, kMerged);
        for (int span = tile.first_span; span < tile.end_span; ++span) {
            const View results = results_of(span);
            for (int i = 0; i < tile.count; ++i) {
                const int position = position_of(work, tile.first_query + i);
                const int own_first_span = spec_.first_visible(position) / kSpanPositions;
                if (span == own_first_span) {
                    std::copy_n(results.row(i), stride_, merged.row(i));
                } else if (span > own_first_span && span <= position / kSpanPositions) {
                    merge(merged.row(i), results.row(i), spec_.head_size);
                }
            }
        }
        for (int i = 0; i < tile.count; ++i) {
            const int query = tile.first_query + i;
            const float* values = merged.row(i) + SpanAttention::kValues;
            std::transform(values, values + spec_.head_size, work.output.row(query / group_) + column_of(query, head),
                           [share = 1 / merged.row(i)[SpanAttention::kTotal]](float value) { return value * share; });
        }
    }

    const Resources& resources_;
    op::Attend op_;
    CacheSpec spec_;
    int group_;      // query heads for each cached head
    size_t stride_;  // floats in one query's result
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Attend& op, const Node& node, const Resources& resources) {
    return std::make_unique<AttendRoutine>(op, node, resources);
}

}  // namespace quern::cpu
