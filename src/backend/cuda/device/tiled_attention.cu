// Attention for prompts. A warp keeps 16 rows of queries and their running results in registers, while stages of keys
// and values pass through shared memory. Each lane has parts of two rows, as `multiply_tiles` lays them out.
#include "backend/cuda/device/cache.cuh"
#include "backend/cuda/device/kernels.h"

namespace quern::cuda {

namespace {

constexpr int kThreads = TiledAttention::kTileRows / 16 * kWarp;
constexpr float kLog2OfE = 1.4426950409F;

/// For heads of up to `kSize` features. The extra chunk puts the same feature of eight positions in different banks.
template <int kSize>
struct alignas(16) Stage {
    static constexpr int kPositions = kSize > 128 ? kPage / 2 : kPage;
    using Halves = uint16_t[kPositions][kSize + kChunk];

    Halves keys;
    Halves values;
};

/// Zeros take the place of the features and the positions that are not there. F16 is still on its way at the return.
template <int kSize>
__device__ void start_loading(const CachePlane& plane, SeenPage page, int head, int first,
                              typename Stage<kSize>::Halves& stage) {
    constexpr int kPositions = Stage<kSize>::kPositions;
    constexpr int kChunks = kSize / kChunk;
    with_cache_type(plane.type, [&]<TensorType kType>() {
        const CachedHead<kType> cached(plane, page.page, head);
#pragma unroll 4
        for (int turn = 0; turn < kPositions * kChunks / kThreads; ++turn) {
            const unsigned i = turn * kThreads + threadIdx.x;
            const auto position = static_cast<int>(plane.by_position ? i / kChunks : i % kPositions);
            const auto index = static_cast<int>(plane.by_position ? i % kChunks : i / kPositions);
            const bool is_there = first + position < page.filled && index < plane.chunks;
            const int source = smaller(index, plane.chunks - 1);
            auto* to = reinterpret_cast<uint4*>(&stage[position][index * kChunk]);
            if constexpr (kType == TensorType::F16) {
                start_copy(to, reinterpret_cast<const uint4*>(cached.chunk(first + position, source)), is_there);
            } else {
                const CachedChunk<kType> chunk(cached, first + position, source);
                const auto pair = [&](int k) {
                    return to_halves(within_half_range(chunk[k]), within_half_range(chunk[k + 1])) &
                           (is_there ? ~0U : 0);
                };
                *to = {pair(0), pair(2), pair(4), pair(6)};
            }
        }
    });
}

template <int kSize>
class WarpTile {
public:
    static constexpr int kPositions = Stage<kSize>::kPositions;
    using Scores = float[kPositions / 8][4];

    /// Rows past the tile's end repeat its last.
    __device__ WarpTile(const Attention& of, RowRange tile, int query_head)
        : of_(of), column_(query_head * of.head_size), query_head_(query_head), end_row_(tile.first + tile.count) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            rows_[half] = tile.first + warp_index() * 16 + lane_index() / 4 + 8 * half;
            const int row = smaller(rows_[half], end_row_ - 1);
            begin_[half] = of.begin[row];
            end_[half] = of.end[row];
            if (of.sinks != nullptr) {
                largest_[half] = of.sinks[query_head] * kLog2OfE;
                total_[half] = lane_index() % 4 == 0 ? 1 : 0;
            }
            const auto query = [&](int feature) {
                return feature < of.head_size ? within_half_range(of.scale * of.queries.row(row)[column_ + feature])
                                              : 0.0F;
            };
#pragma unroll
            for (int i = 0; i < kSize / 8; ++i)
                queries_[i / 2][i % 2 * 2 + half] = to_halves(query(in_tile(i, 0)), query(in_tile(i, 1)));
        }
    }

    /// Whether any of the warp's rows sees any of a stage's positions, which count from `start`.
    __device__ bool sees_any(int start) const {
        const auto sees = [&](int half) { return begin_[half] < start + kPositions && end_[half] > start; };
        return __ballot_sync(kAllLanes, rows_[0] < end_row_ && (sees(0) || sees(1))) != 0;
    }

    __device__ void score(const Stage<kSize>& stage, Scores& scores) const {
        const int lane = lane_index();
#pragma unroll
        for (int feature = 0; feature < kSize; feature += 16) {
            if (feature >= of_.head_size) break;
#pragma unroll
            for (int position = 0; position < kPositions; position += 16) {
                uint32_t keys[4];
                load_matrices<false>(keys,
                                     &stage.keys[position + lane / 16 * 8 + lane % 8][feature + lane / 8 % 2 * 8]);
                multiply_tiles(scores[position / 8], queries_[feature / 16], keys[0], keys[1]);
                multiply_tiles(scores[position / 8 + 1], queries_[feature / 16], keys[2], keys[3]);
            }
        }
        if (of_.cap == 0) return;
#pragma unroll
        for (int i = 0; i < kPositions / 2; ++i) scores[i / 4][i % 4] = of_.cap * tanhf(scores[i / 4][i % 4] / of_.cap);
    }

    /// Of the stage's positions, those before `end_of_filled` are there.
    __device__ void take_in(const Stage<kSize>& stage, int start, int end_of_filled, Scores& scores) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            if (of_.position.data != nullptr) add_gains(half, start, scores);
            weigh(half, begin_[half] - start, smaller(end_[half], end_of_filled) - start, scores);
        }
        add_values(stage, scores);
    }

    __device__ void write_results() const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const float share = 1 / over_lanes<4>(total_[half], Plus{});
#pragma unroll
            for (int i = 0; i < kSize / 4; ++i) {
                const int feature = in_tile(i / 2, i % 2);
                if (rows_[half] < end_row_ && feature < of_.head_size)
                    of_.results.row(rows_[half])[column_ + feature] = share * results_[i / 2][2 * half + i % 2];
            }
        }
    }

private:
    /// The column of this lane's first or second element in a tile that is 8 wide.
    __device__ static int in_tile(int tile, int which) { return 8 * tile + lane_index() % 4 * 2 + which; }

    __device__ void add_gains(int half, int start, Scores& scores) const {
        const int own = of_.position[smaller(rows_[half], end_row_ - 1)];
#pragma unroll
        for (int i = 0; i < kPositions / 4; ++i)
            scores[i / 2][2 * half + i % 2] += gain_by_distance(of_, query_head_, start + in_tile(i / 2, i % 2) - own);
    }

    /// Turns one row's scores into weights relative to its largest score so far.
    __device__ void weigh(int half, int begin, int end, Scores& scores) {
        float largest = largest_[half];
#pragma unroll
        for (int i = 0; i < kPositions / 4; ++i) {
            float& score = scores[i / 2][2 * half + i % 2];
            const int position = in_tile(i / 2, i % 2);
            score = position >= begin && position < end ? score * kLog2OfE : -INFINITY;
            largest = fmaxf(largest, score);
        }
        largest = over_lanes<4>(largest, Largest{});
        const float shift = largest == -INFINITY ? 0 : largest;  // for a row that has seen nothing yet
        const float kept = exp2f(largest_[half] - shift);
        largest_[half] = largest;
        total_[half] *= kept;
#pragma unroll
        for (int i = 0; i < kPositions / 4; ++i) {
            float& score = scores[i / 2][2 * half + i % 2];
            total_[half] += score = exp2f(score - shift);
        }
#pragma unroll
        for (int i = 0; i < kSize / 4; ++i) results_[i / 2][2 * half + i % 2] *= kept;
    }

    __device__ void add_values(const Stage<kSize>& stage, const Scores& scores) {
        const int lane = lane_index();
#pragma unroll
        for (int position = 0; position < kPositions; position += 16) {
            uint32_t weights[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float* pair = &scores[position / 8 + i / 2][i % 2 * 2];
                weights[i] = to_halves(pair[0], pair[1]);
            }
#pragma unroll
            for (int feature = 0; feature < kSize; feature += 16) {
                if (feature >= of_.head_size) break;
                uint32_t values[4];
                load_matrices<true>(values, &stage.values[position + lane % 16][feature + lane / 16 * 8]);
                multiply_tiles(results_[feature / 8], weights, values[0], values[1]);
                multiply_tiles(results_[feature / 8 + 1], weights, values[2], values[3]);
            }
        }
    }

    const Attention& of_;
    int column_;
    int query_head_;
    int end_row_;
    int rows_[2];
    int begin_[2];
    int end_[2];
    uint32_t queries_[kSize / 16][4];
    float results_[kSize / 8][4]{};
    float largest_[2]{-INFINITY, -INFINITY};
    float total_[2]{};  // of this lane's weights
};

template <int kSize>
__global__ void __launch_bounds__(kThreads) attend_in_tiles(const __grid_constant__ TiledAttention attention) {
    constexpr int kPositions = Stage<kSize>::kPositions;
    const Attention& of = attention.of;
    // A prompt's last tiles see the most, so they start first.
    const RowRange tile = attention.tiles[attention.tile_count - 1 - block_index() / (of.heads * of.group)];
    const int query_head = block_index() % (of.heads * of.group);
    int end = 0;
    for (int i = lane_index(); i < tile.count; i += kWarp) end = larger(end, of.end[tile.first + i]);
    end = over_lanes(end, Largest{});

    WarpTile<kSize> own(of, tile, query_head);
    Stage<kSize>& stage = shared_memory<Stage<kSize>>();
    const int first_page = of.first_page[tile.first];
    const auto page_at = [&](int start) { return of.pages[first_page + start / kPage]; };
    const int head = query_head / of.group;
    int start = of.begin[tile.first] / kPositions * kPositions;
    SeenPage page = page_at(start);
    // A stage's values arrive while its keys are scored, and the next one's keys while the values are added.
    start_loading<kSize>(of.keys, page, head, start % kPage, stage.keys);
    for (; start < end; start += kPositions) {
        const int next = start + kPositions;
        const SeenPage next_page = page_at(smaller(next, end - 1));
        const bool takes_part = own.sees_any(start);
        wait_for_copies();
        __syncthreads();
        start_loading<kSize>(of.values, page, head, start % kPage, stage.values);
        typename WarpTile<kSize>::Scores scores{};
        if (takes_part) own.score(stage, scores);
        wait_for_copies();
        __syncthreads();
        if (next < end) start_loading<kSize>(of.keys, next_page, head, next % kPage, stage.keys);
        if (takes_part) own.take_in(stage, start, start / kPage * kPage + page.filled, scores);
        page = next_page;
    }
    own.write_results();
}

template <int kSize>
cudaError_t start_for_heads_of(const TiledAttention& attention, cudaStream_t stream) {
    const int64_t blocks = int64_t{attention.tile_count} * attention.of.heads * attention.of.group;
    return start_kernel(attend_in_tiles<kSize>, {blocks, kThreads, sizeof(Stage<kSize>)}, attention, stream);
}

}  // namespace

cudaError_t start(const TiledAttention& attention, cudaStream_t stream) {
    if (attention.of.head_size <= 64) return start_for_heads_of<64>(attention, stream);
    if (attention.of.head_size <= 128) return start_for_heads_of<128>(attention, stream);
    return start_for_heads_of<TiledAttention::kLargestHead>(attention, stream);
}

}  // namespace quern::cuda
