// Attention for rows that have little in common, as in decoding. A task is a few query heads of one row that share a
// cached head. Its spans of positions are dealt among several blocks, and the last of those to finish merges their
// results in order. So the grid does not depend on any sequence's length, and a graph can replay it.
#include "backend/cuda/device/cache.cuh"
#include "backend/cuda/device/kernels.h"

namespace quern::cuda {

namespace {

constexpr int kQueries = SpanAttention::kQueries;
/// A thread scores a position, and a warp weighs a query.
constexpr int kSpan = kQueries * kWarp;
constexpr int kLoadsAtOnce = 4;
static_assert(SpanAttention::kLargestHead <= kSpan * kChunk, "a thread for each chunk of a value");

struct alignas(16) Shared {
    float queries[SpanAttention::kLargestHead][kQueries];
    float weights[kSpan][kQueries];
    float sums[kQueries][kSpan * kChunk];  ///< Each thread's.
    int pages[kSpan];
    int positions[kSpan];  ///< In those.
    float largest[kQueries];
    float total[kQueries];
    float kept[kQueries];  ///< What the latest span has scaled the earlier ones by.
    bool is_last;
};

class Task {
public:
    __device__ Task(const Attention& of, int index) : of_(of), shared_(shared_memory<Shared>()) {
        const int tasks_of_head = divide_up(of.group, kQueries);
        row_ = index / tasks_of_head / of.heads;
        head_ = index / tasks_of_head % of.heads;
        const int in_group = index % tasks_of_head * kQueries;
        queries_ = smaller(kQueries, of.group - in_group);
        query_head_ = head_ * of.group + in_group;
        column_ = query_head_ * of.head_size;
        begin_ = of.begin[row_];
        end_ = of.listed.data != nullptr ? smaller(of.end[row_], of.most_read) : of.end[row_];
    }

    __device__ int spans() const { return divide_up(end_, kSpan) - begin_ / kSpan; }

    /// Goes over every `step`-th span. Leaves `sums`, `largest` and `total` in shared memory.
    __device__ void attend(int first, int step) {
        for (int i = thread_index(); i < kQueries * of_.keys.chunks * kChunk; i += kSpan) {
            const int feature = i / kQueries;
            const int query = i % kQueries;
            const bool is_real = query < queries_ && feature < of_.head_size;
            shared_.queries[feature][query] =
                is_real ? of_.scale * of_.queries.row(row_)[column_ + query * of_.head_size + feature] : 0;
        }
        float sums[kQueries][kChunk]{};
        float largest = -INFINITY;  // of this warp's query
        float total = 0;
        if (of_.sinks != nullptr && first == 0 && warp_index() < queries_) {
            largest = of_.sinks[query_head_ + warp_index()];
            total = 1;
        }
        for (int span = first; span < spans(); span += step) {
            __syncthreads();
            with_cache_type(of_.keys.type, [&]<TensorType kType>() { score<kType>((begin_ / kSpan + span) * kSpan); });
            __syncthreads();
            weigh(largest, total);
            __syncthreads();
            with_cache_type(of_.values.type, [&]<TensorType kType>() { add_values<kType>(sums); });
        }
#pragma unroll
        for (int i = 0; i < kQueries * kChunk; ++i)
            shared_.sums[i / kChunk][thread_index() * kChunk + i % kChunk] = sums[i / kChunk][i % kChunk];
        if (lane_index() == 0) {
            shared_.largest[warp_index()] = largest;
            shared_.total[warp_index()] = total;
        }
        __syncthreads();
    }

    /// Calls `visit(query, feature)` for this thread's share of the results.
    __device__ void for_each_result(auto visit) const {
        for (int i = thread_index(); i < queries_ * of_.head_size; i += kSpan)
            visit(i / of_.head_size, i % of_.head_size);
    }
    __device__ float& result(int query, int feature) const {
        return of_.results.row(row_)[column_ + query * of_.head_size + feature];
    }
    __device__ float sum(int query, int feature) const {
        float sum = 0;
        for (int team = 0; team < teams(); ++team)
            sum += shared_.sums[query][team * of_.values.chunks * kChunk + feature];
        return sum;
    }

private:
    /// For values, a team has a thread for each chunk, and takes some of the positions.
    __device__ int teams() const { return kSpan / of_.values.chunks; }

    template <TensorType kType>
    __device__ void score(int start) {
        const SeenPage* pages = of_.pages;
        const int first_page = of_.first_page[row_];
        int position = start + thread_index();
        const bool is_seen =
            position >= begin_ && position < end_ && position % kPage < pages[first_page + position / kPage].filled;
        // Any other position may hold NaN, which a weight of 0 would not hide. So a seen one stands in for it.
        if (!is_seen) position = larger(start, begin_);
        if (of_.listed.data != nullptr) position = static_cast<int>(of_.listed.row(row_)[position]);
        const int page = pages[first_page + position / kPage].page;
        shared_.pages[thread_index()] = page;
        shared_.positions[thread_index()] = position % kPage;

        const CachedHead<kType> head(of_.keys, page, head_);
        // A head's values follow its keys.
        prefetch_together(head.bytes, static_cast<int>(of_.keys.head_bytes), thread_index() % kPage, kPage);
        float scores[kQueries]{};
#pragma unroll kLoadsAtOnce
        for (int chunk = 0; chunk < head.chunks; ++chunk) {
            const CachedChunk<kType> keys(head, position % kPage, chunk);
#pragma unroll
            for (int i = 0; i < kChunk * kQueries; ++i)
                scores[i % kQueries] +=
                    keys[i / kQueries] * shared_.queries[chunk * kChunk + i / kQueries][i % kQueries];
        }
#pragma unroll
        for (int query = 0; query < kQueries; ++query) {
            float score = of_.cap > 0 ? of_.cap * tanhf(scores[query] / of_.cap) : scores[query];
            if (of_.position.data != nullptr && query < queries_)
                score += gain_by_distance(of_, query_head_ + query, position - of_.position[row_]);
            shared_.weights[thread_index()][query] = is_seen ? score : -INFINITY;
        }
    }

    __device__ void weigh(float& largest, float& total) {
        const int query = warp_index();
        float highest = largest;
        for (int i = lane_index(); i < kSpan; i += kWarp) highest = fmaxf(highest, shared_.weights[i][query]);
        highest = over_lanes(highest, Largest{});
        float sum = 0;
        for (int i = lane_index(); i < kSpan; i += kWarp)
            sum += shared_.weights[i][query] = expf(shared_.weights[i][query] - highest);
        const float kept = expf(largest - highest);
        total = total * kept + over_lanes(sum, Plus{});
        largest = highest;
        if (lane_index() == 0) shared_.kept[query] = kept;
    }

    template <TensorType kType>
    __device__ void add_values(float (&sums)[kQueries][kChunk]) const {
        const int chunks = of_.values.chunks;
        if (thread_index() >= teams() * chunks) return;
#pragma unroll
        for (int i = 0; i < kQueries * kChunk; ++i) sums[i / kChunk][i % kChunk] *= shared_.kept[i / kChunk];
#pragma unroll kLoadsAtOnce
        for (int at = thread_index() / chunks; at < kSpan; at += teams()) {
            const CachedChunk<kType> values(CachedHead<kType>(of_.values, shared_.pages[at], head_),
                                            shared_.positions[at], thread_index() % chunks);
#pragma unroll
            for (int i = 0; i < kQueries * kChunk; ++i)
                sums[i % kQueries][i / kQueries] += shared_.weights[at][i % kQueries] * values[i / kQueries];
        }
    }

    const Attention& of_;
    Shared& shared_;
    int row_;
    int head_;
    int queries_;
    int query_head_;  // of the first query
    int column_;      // likewise
    int begin_;
    int end_;
};

/// A row of `partials` is one share's sums for one query, then its largest score and its total. Other blocks wrote
/// them, so they are read past this multiprocessor's cache.
__device__ void merge(const Task& task, ConstView partials, int shares, int head_size) {
    Shared& shared = shared_memory<Shared>();
    const bool has_share = lane_index() < shares;
    const float* own = partials.row(smaller(lane_index(), shares - 1) * kQueries + warp_index()) + head_size;
    const float largest = __ldcg(own);
    const float weight = expf(largest - over_lanes(largest, Largest{}));
    shared.weights[lane_index()][warp_index()] = weight / over_lanes(has_share ? weight * __ldcg(own + 1) : 0, Plus{});
    __syncthreads();
    task.for_each_result([&](int query, int feature) {
        float sum = 0;
#pragma unroll 8
        for (int share = 0; share < shares; ++share)
            sum += shared.weights[share][query] * __ldcg(partials.row(share * kQueries + query) + feature);
        task.result(query, feature) = sum;
    });
}

__global__ void __launch_bounds__(kSpan) attend_by_spans(const __grid_constant__ SpanAttention attention) {
    const int index = block_index() / attention.shares;
    const int share = block_index() % attention.shares;
    Task task(attention.of, index);
    const int shares = smaller(attention.shares, task.spans());
    if (share >= shares) return;
    task.attend(share, shares);
    Shared& shared = shared_memory<Shared>();
    if (shares == 1) {
        return task.for_each_result([&](int query, int feature) {
            task.result(query, feature) = task.sum(query, feature) / shared.total[query];
        });
    }

    const int head_size = attention.of.head_size;
    const View partials = View{attention.partials, head_size + size_t{2}}.from(index * attention.shares * kQueries, 0);
    const View own = partials.from(share * kQueries, 0);
    task.for_each_result([&](int query, int feature) { own.row(query)[feature] = task.sum(query, feature); });
    if (const int query = thread_index(); query < kQueries) {
        own.row(query)[head_size] = shared.largest[query];
        own.row(query)[head_size + 1] = shared.total[query];
    }
    __threadfence();
    __syncthreads();
    if (thread_index() == 0) {
        shared.is_last = atomicAdd(&attention.arrivals[index], 1) == shares - 1;
        if (shared.is_last) attention.arrivals[index] = 0;
        __threadfence();
    }
    __syncthreads();
    if (shared.is_last) merge(task, partials, shares, head_size);
}

}  // namespace

cudaError_t start(const SpanAttention& attention, cudaStream_t stream) {
    const Attention& of = attention.of;
    const int64_t tasks = int64_t{of.rows} * of.heads * divide_up(of.group, kQueries);
    return start_kernel(attend_by_spans, {tasks * attention.shares, kSpan, sizeof(Shared)}, attention, stream);
}

}  // namespace quern::cuda
