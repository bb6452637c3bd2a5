// op::Select. Scores become integers in the same order, so the least that is chosen can be found bit by bit.
#include "backend/cuda/device/cache.cuh"
#include "backend/cuda/device/kernels.h"

namespace quern::cuda {

namespace {

constexpr int kThreads = 4 * kWarp;

struct Shared {
    int counts[kThreads / kWarp];
};

template <TensorType kType>
__device__ uint32_t score_of(const Selection& selection, int row, int position) {
    const Attention& of = selection.of;
    const CachedHead<kType> cached(of.keys, of.pages[of.first_page[row] + position / kPage].page, 0);
    float score = 0;  // so never -0, which would not equal 0 as an integer
    for (int head = 0; head < of.group; ++head) {
        const float* query = of.queries.row(row) + head * of.head_size;
        float product = 0;
        for (int chunk = 0; chunk < cached.chunks; ++chunk) {
            const CachedChunk<kType> key(cached, position % kPage, chunk);
#pragma unroll
            for (int i = 0; i < kChunk; ++i)
                product += chunk * kChunk + i < of.head_size ? key[i] * query[chunk * kChunk + i] : 0;
        }
        score += selection.weights.row(row)[head] * (product < 0 ? 0 : product);
    }
    const uint32_t bits = __float_as_uint(orderable(score));
    return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

__device__ int count_scores(const uint32_t* scores, int seen, auto counts) {
    int count = 0;
    for (int i = thread_index(); i < seen; i += kThreads) count += counts(scores[i]) ? 1 : 0;
    return over_block(count, Plus{}, shared_memory<Shared>().counts);
}

/// On one warp. Lists the positions above `least`, and the first `ties` of those at it.
__device__ void list_chosen(const uint32_t* scores, int seen, uint32_t least, int ties, float* y) {
    const unsigned earlier_lanes = (1U << lane_index()) - 1;
    for (int position = lane_index(); position - lane_index() < seen; position += kWarp) {
        const bool is_tied = position < seen && scores[position] == least;
        const unsigned tied = __ballot_sync(kAllLanes, is_tied);
        const bool is_chosen =
            is_tied ? __popc(tied & earlier_lanes) < ties : position < seen && scores[position] > least;
        const unsigned chosen = __ballot_sync(kAllLanes, is_chosen);
        if (is_chosen) y[__popc(chosen & earlier_lanes)] = static_cast<float>(position);
        y += __popc(chosen);
        ties -= __popc(tied);
    }
}

__global__ void __launch_bounds__(kThreads) select_positions(const __grid_constant__ Selection selection) {
    const Attention& of = selection.of;
    uint32_t* scores = selection.scores.row(block_index());
    for (int row = block_index(); row < of.rows; row += selection.blocks) {
        const int seen = of.end[row];
        float* y = of.results.row(row);
        if (seen <= of.most_read) {
            for (int i = thread_index(); i < of.most_read; i += kThreads) y[i] = static_cast<float>(i < seen ? i : -1);
            continue;
        }
        with_cache_type(of.keys.type, [&]<TensorType kType>() {
            for (int i = thread_index(); i < seen; i += kThreads) scores[i] = score_of<kType>(selection, row, i);
        });
        uint32_t least = 0;
        for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
            if (count_scores(scores, seen, [&](uint32_t score) { return score >= (least | bit); }) >= of.most_read)
                least |= bit;
        }
        const int above = count_scores(scores, seen, [&](uint32_t score) { return score > least; });
        if (warp_index() == 0) list_chosen(scores, seen, least, of.most_read - above, y);
        __syncthreads();
    }
}

}  // namespace

cudaError_t start(const Selection& selection, cudaStream_t stream) {
    return start_kernel(select_positions, {selection.blocks, kThreads, sizeof(Shared)}, selection, stream);
}

}  // namespace quern::cuda
