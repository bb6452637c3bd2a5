// op::Attend. A task is a tile of queries that share a cached head, and see the same runs of pages.
//
// A tile's spans are computed apart and merged in order. With plenty of tiles, one task does all of a tile's spans.
// With few, as in decoding, the spans are spread over the team first. The arithmetic is the same either way.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backend/cpu/routine.h"

namespace quern::cpu {

namespace {

constexpr int kTileQueries = 96;
/// Tiles this small wait for memory, which is read fastest span by span, through all the heads.
constexpr int kFewQueries = 16;
/// Room for the results of spans that are spread over the team.
constexpr size_t kSpreadBytes = size_t{16} << 20;

/// Queries are numbered row * group + (index among the heads that share a cached head).
struct Tile {
    int first_query = 0;
    int count = 0;
    int spans = 0;
};

using Visible = SpanAttention::Visible;

/// What a tile's queries see of one span.
struct SpanQueries {
    std::span<const PageId> pages;  // from the span's first
    int start = 0;
    int count = 0;
    Visible any{};
    std::array<Visible, kTileQueries> visible{};
};

/// What a tile's queries see. Its spans are numbered through the runs, from the first that any query sees.
class Queries {
public:
    explicit Queries(std::span<const PageRun> runs) : runs_(runs) {}

    bool shares_runs_with(const Sight& sight) const {
        return sight.runs.data() == runs_.data() && sight.runs.size() == runs_.size();
    }
    void add(const Sight& sight) {
        visible_[count_++] = {sight.begin, sight.end};
        any_ = {std::min(any_.begin, sight.begin), std::max(any_.end, sight.end)};
    }

    int spans() const {
        int spans = 0;
        for (const PageRun& run : runs_) spans += spans_of(run);
        return spans;
    }

    SpanQueries in(int span) const {
        const PageRun* run = runs_.data();
        for (; span >= spans_of(*run); ++run) span -= spans_of(*run);
        const int start = (any_.begin / kSpanPositions + span) * kSpanPositions;
        const auto clip = [&](Visible range) {
            return Visible{std::max(range.begin - start, 0),
                           std::min(std::min(range.end, run->length) - start, kSpanPositions)};
        };
        SpanQueries queries{run->pages.subspan(start / kPagePositions), start, count_, clip(any_)};
        std::transform(visible_.begin(), visible_.begin() + count_, queries.visible.begin(), clip);
        return queries;
    }

private:
    int spans_of(const PageRun& run) const {
        return divide_up(std::min(any_.end, run.length), kSpanPositions) - any_.begin / kSpanPositions;
    }

    std::span<const PageRun> runs_;
    int count_ = 0;
    Visible any_{std::numeric_limits<int>::max(), 0};
    std::array<Visible, kTileQueries> visible_{};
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

/// Each head's gains by distance, as SpanAttention wants them.
std::vector<std::vector<float>> padded_gains(const op::Attend& op) {
    std::vector<std::vector<float>> heads;
    const size_t count = 2 * op.reach + 1;
    for (size_t first = 0; op.by_distance && first < op.by_distance->size(); first += count) {
        const auto gains = std::span(*op.by_distance).subspan(first, count);
        std::vector<float>& head = heads.emplace_back(kStripRows, gains.front());
        head.insert(head.end(), gains.begin(), gains.end());
        head.insert(head.end(), kStripRows, gains.back());
    }
    return heads;
}

class AttendRoutine : public Routine {
public:
    AttendRoutine(const op::Attend& op, const Node& node, const Resources& resources)
        : resources_(resources),
          op_(op),
          gains_(padded_gains(op)),
          spec_(resources.state.cache(op.cache)),
          type_(resources.state.kv_type(op.cache)),
          group_(node.width / (spec_.heads * spec_.head_size)),
          stride_(SpanAttention::kValues + round_up(spec_.head_size, kStripRows)),
          most_tiles_(static_cast<size_t>(resources.limits.of(node.rows)) * group_) {}

    /// The shared memory holds the spread results, and then the tiles.
    Scratch scratch() const override {
        return {kSpreadBytes + most_tiles_ * sizeof(Tile), kParts * kTileQueries * stride_};
    }

    void run(const Work& work) const override {
        const std::span<const Tile> tiles = cut_for_team(work);
        const int tile_count = static_cast<int>(tiles.size());
        const int most_spans = std::ranges::max(tiles, {}, &Tile::spans).spans;
        const int tasks = tile_count * spec_.heads;
        const int most_queries = std::ranges::max(tiles, {}, &Tile::count).count;
        const size_t result_floats = most_queries * stride_;
        const bool spread = most_spans > 1 &&
                            (most_queries <= kFewQueries || tasks < kTasksPerWorker * work.team.size()) &&
                            sizeof(float) * result_floats * tasks * most_spans <= kSpreadBytes;
        const auto spread_results = [&](int task, int span) {
            return View{reinterpret_cast<float*>(work.shared) + (task * most_spans + span) * result_floats, stride_};
        };

        if (spread) {
            work.for_each(tasks * most_spans, [&](const Work& mine, int piece) {
                const int head = piece % spec_.heads;
                const int span = piece / spec_.heads % most_spans;
                const int index = piece / spec_.heads / most_spans;
                if (span >= tiles[index].spans) return;
                load_queries(mine, tiles[index], head);
                attend(mine, tiles[index], queries_of(mine, tiles[index]).in(span), head,
                       spread_results(head * tile_count + index, span));
            });
        }
        work.for_each(tasks, [&](const Work& mine, int task) {
            const Tile& tile = tiles[task % tile_count];
            const int head = task / tile_count;
            if (!spread) load_queries(mine, tile, head);
            merge_spans(mine, tile, head, [&](int span, const SpanQueries& queries) {
                return spread ? spread_results(task, span) : attend(mine, tile, queries, head, own(mine, kSpanResults));
            });
        });
    }

private:
    /// The parts of a worker's scratch memory.
    static constexpr int kQueries = 0;
    static constexpr int kSpanResults = 1;
    static constexpr int kMerged = 2;
    static constexpr int kParts = 3;
    View own(const Work& work, int part) const { return {work.own + part * kTileQueries * stride_, stride_}; }

    Sight sight_of(const Work& work, int query) const { return work.batch.sight(op_.cache, work.rows[query / group_]); }
    int query_head(int query, int head) const { return head * group_ + query % group_; }
    int column_of(int query, int head) const { return query_head(query, head) * spec_.head_size; }

    Queries queries_of(const Work& work, const Tile& tile) const {
        Queries queries(sight_of(work, tile.first_query).runs);
        for (int i = 0; i < tile.count; ++i) queries.add(sight_of(work, tile.first_query + i));
        return queries;
    }

    /// Tiles as large as leave each worker something to do.
    std::span<const Tile> cut_for_team(const Work& work) const {
        for (int size = kTileQueries;; size /= 2) {
            const std::span<const Tile> tiles = cut_tiles(work, size);
            int pieces = 0;
            for (const Tile& tile : tiles) pieces += tile.spans * spec_.heads;
            if (size == 1 || pieces >= work.team.size()) return tiles;
        }
    }

    std::span<const Tile> cut_tiles(const Work& work, int size) const {
        auto* tiles = reinterpret_cast<Tile*>(work.shared + kSpreadBytes);
        size_t count = 0;
        for (int first = 0; first < work.count() * group_;) {
            Queries queries(sight_of(work, first).runs);
            int end = first;
            for (; end < std::min(first + size, work.count() * group_); ++end) {
                const Sight sight = sight_of(work, end);
                if (!queries.shares_runs_with(sight)) break;
                queries.add(sight);
            }
            tiles[count++] = {first, end - first, queries.spans()};
            first = end;
        }
        return {tiles, count};
    }

    void rotate_as(TensorType type, float* head) const {
        resources_.kernels.hadamard(type_.rotation_size(type, spec_), spec_.head_size, head);
    }

    void load_queries(const Work& work, const Tile& tile, int head) const {
        for (int i = 0; i < tile.count; ++i) {
            const int query = tile.first_query + i;
            const float* x = work.inputs[0].row(query / group_) + column_of(query, head);
            float* y = own(work, kQueries).row(i);
            std::transform(x, x + spec_.head_size, y, [scale = op_.scale](float q) { return q * scale; });
            std::fill(y + spec_.head_size, y + round_up(spec_.head_size, kStripRows), 0.0F);
            rotate_as(type_.keys, y);
        }
    }

    /// Returns `results`.
    View attend(const Work& work, const Tile& tile, const SpanQueries& queries, int head, View results) const {
        SpanAttention job{spec_.head_size, queries.count, own(work, kQueries), queries.visible.data(), {}, {},
                          results,         op_.cap};
        for (int i = queries.any.begin / kPagePositions; i * kPagePositions < queries.any.end; ++i) {
            job.keys[i] = resources_.state.keys(op_.cache, head, queries.pages[i]);
            job.values[i] = resources_.state.values(op_.cache, head, queries.pages[i]);
        }
        std::array<float, kTileQueries> slopes{};
        std::array<const float*, kTileQueries> gains{};
        std::array<int, kTileQueries> positions{};
        for (int i = 0; (op_.slopes || op_.by_distance) && i < tile.count; ++i) {
            const int query = tile.first_query + i;
            if (op_.slopes) slopes[i] = (*op_.slopes)[query_head(query, head)];
            if (op_.by_distance) gains[i] = &gains_[query_head(query, head)][kStripRows + op_.reach];
            positions[i] = work.rows[query / group_].position - queries.start;
        }
        job.slopes = op_.slopes ? slopes.data() : nullptr;
        job.by_distance = op_.by_distance ? gains.data() : nullptr;
        job.reach = op_.reach;
        job.positions = positions.data();
        resources_.kernels.attend(type_, job);
        return results;
    }

    template <class ResultsOf>
    void merge_spans(const Work& work, const Tile& tile, int head, ResultsOf results_of) const {
        const View merged = own(work, kMerged);
        const Queries queries = queries_of(work, tile);
        std::array<bool, kTileQueries> begun{};
        for (int span = 0; span < tile.spans; ++span) {
            const SpanQueries in_span = queries.in(span);
            const View results = results_of(span, in_span);
            for (int i = 0; i < tile.count; ++i) {
                if (in_span.visible[i].begin >= in_span.visible[i].end) continue;
                if (std::exchange(begun[i], true)) {
                    merge(merged.row(i), results.row(i), spec_.head_size);
                } else {
                    std::copy_n(results.row(i), stride_, merged.row(i));
                }
            }
        }
        for (int i = 0; i < tile.count; ++i) {
            const int query = tile.first_query + i;
            const float* values = merged.row(i) + SpanAttention::kValues;
            float* y = work.output.row(query / group_) + column_of(query, head);
            float total = merged.row(i)[SpanAttention::kTotal];
            if (op_.sinks)
                total += std::exp((*op_.sinks)[query_head(query, head)] - merged.row(i)[SpanAttention::kLargest]);
            std::transform(values, values + spec_.head_size, y, [share = 1 / total](float x) { return x * share; });
            rotate_as(type_.values, y);
        }
    }

    const Resources& resources_;
    op::Attend op_;
    std::vector<std::vector<float>> gains_;
    CacheSpec spec_;
    KvType type_;
    int group_;      // query heads for each cached head
    size_t stride_;  // floats in one query's result
    size_t most_tiles_;
};

}  // namespace

std::unique_ptr<Routine> make_routine(const op::Attend& op, const Node& node, const Resources& resources) {
    return std::make_unique<AttendRoutine>(op, node, resources);
}

}  // namespace quern::cpu
