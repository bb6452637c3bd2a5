// Products with many rows of activations, for which weights are unpacked to F16: into shared memory for the tensor
// cores, or into a panel for cuBLAS.
#include "backend/cuda/device/kernels.h"
#include "backend/cuda/device/weights.cuh"

namespace quern::cuda {

namespace {

constexpr int kThreads = 256;
constexpr int kTile = TiledProduct::kTileRows;
/// A stage is one run for each thread: this many in each of a tile's rows.
constexpr int kStageRuns = kThreads / kTile;
constexpr int kStageChunks = kStageRuns * kRun / kChunk;

/// The extra chunk puts the same column of eight rows in different banks.
struct alignas(16) Stage {
    uint16_t rows[kTile][(kStageChunks + 1) * kChunk];

    __device__ uint4& chunk(int row, int index) { return reinterpret_cast<uint4*>(rows[row])[index]; }
};

template <class Format>
[[gnu::noinline]] __device__ void unpack_halves(WeightRow row, unsigned run, uint4* chunks) {
    float weights[kRun];
    unpack_run<Format>(row, run, weights);
    const auto pair = [&](int i) { return to_halves(weights[i], weights[i + 1]); };
#pragma unroll
    for (int i = 0; i < kRun; i += kChunk) chunks[i / kChunk] = {pair(i), pair(i + 2), pair(i + 4), pair(i + 6)};
}

/// Zeros follow the last run.
__device__ void unpack_stage(const DeviceMatrix& matrix, int first_row, int first_run, Stage& stage) {
    const int row = thread_index() % kTile;
    const int run = first_run + thread_index() / kTile;
    uint4* chunks = &stage.chunk(row, (run - first_run) * kRun / kChunk);
    if (run >= matrix.runs) {
        for (int i = 0; i < kRun / kChunk; ++i) chunks[i] = {};
        return;
    }
    const WeightRow weights = row_of(matrix, first_row + row);
    format::with(matrix.type, [&]<class Format>(Format) { unpack_halves<Format>(weights, run, chunks); });
}

__global__ void __launch_bounds__(kThreads) unpack_panel(const __grid_constant__ UnpackPanel unpacking) {
    const DeviceMatrix& matrix = unpacking.matrix;
    const int stages = divide_up(matrix.runs, kStageRuns);
    const int first_row = block_index() / stages * kTile;
    const int first_run = block_index() % stages * kStageRuns;
    // By way of shared memory, both the reads and the writes of neighbouring threads are side by side.
    Stage& stage = shared_memory<Stage>();
    unpack_stage(matrix, unpacking.rows.first + first_row, first_run, stage);
    __syncthreads();
    const int chunks = matrix.runs * kRun / kChunk;
    const RowsView<uint4> panel{reinterpret_cast<uint4*>(unpacking.panel), static_cast<size_t>(chunks)};
    const int in_stage = thread_index() % kStageChunks;
    const int chunk = first_run * kRun / kChunk + in_stage;
    for (int row = thread_index() / kStageChunks; row < kTile; row += kThreads / kStageChunks) {
        if (first_row + row < unpacking.rows.count && chunk < chunks)
            panel.row(first_row + row)[chunk] = stage.chunk(row, in_stage);
    }
}

struct Shared {
    Stage weights;
    Stage activations;
    int rows[kTile];  ///< Of the result.
};

/// A warp has 16 rows of activations, and half of the tile's outputs.
__device__ void multiply_stage(const Shared& shared, int first_row, int first_output, float (&sums)[4][4]) {
    const int lane = lane_index();
#pragma unroll
    for (int column = 0; column < kStageRuns * kRun; column += 16) {
        uint32_t x[4];
        load_matrices<false>(x, &shared.activations.rows[first_row + lane % 16][column + lane / 16 * 8]);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            uint32_t w[4];
            const int output = first_output + 16 * i + lane / 16 * 8 + lane % 8;
            load_matrices<false>(w, &shared.weights.rows[output][column + lane / 8 % 2 * 8]);
            multiply_tiles(sums[2 * i], x, w[0], w[1]);
            multiply_tiles(sums[2 * i + 1], x, w[2], w[3]);
        }
    }
}

__global__ void __launch_bounds__(kThreads, 2) multiply_in_tiles(const __grid_constant__ TiledProduct product) {
    const int index = block_index() % product.tile_count;
    const int first_output = block_index() / product.tile_count * kTile;
    const bool has_experts = product.tiles != nullptr;
    const VisitTile tile = has_experts ? product.tiles[index]
                                       : VisitTile{0, {index * kTile, smaller(kTile, product.rows - index * kTile)}};
    const RowRange rows = tile.visits;
    if (rows.count == 0) return;
    const DeviceMatrix matrix = has_experts ? product.part.by_expert[tile.expert].matrix : product.part.matrix;
    Shared& shared = shared_memory<Shared>();
    if (const int i = thread_index(); i < rows.count)
        shared.rows[i] = has_experts ? product.order[rows.first + i] : rows.first + i;
    const auto input_row = [&](int row) { return shared.rows[row] / product.visits.per_input_row; };

    const int own_rows = warp_index() / 2 * 16;
    const int own_outputs = warp_index() % 2 * (kTile / 2);
    float sums[4][4]{};
    for (int run = 0; run < matrix.runs; run += kStageRuns) {
        __syncthreads();
        const int in_stage = thread_index() % kStageChunks;
        const int column = run * kRun + in_stage * kChunk;
#pragma unroll
        for (int row = thread_index() / kStageChunks; row < kTile; row += kThreads / kStageChunks) {
            const bool is_real = row < rows.count && column < matrix.runs * kRun;
            shared.activations.chunk(row, in_stage) =
                is_real ? load_global<uint4>(product.x.halves.row(input_row(row)) + column) : uint4{};
        }
        unpack_stage(matrix, first_output, run, shared.weights);
        __syncthreads();
        if (own_rows < rows.count) multiply_stage(shared, own_rows, own_outputs, sums);
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const int row = own_rows + lane_index() / 4 + 8 * half;
        if (row >= rows.count) continue;
        const float factor = *product.x.factors.row(input_row(row));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int output = first_output + own_outputs + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
            if (output < matrix.rows)
                product.part.y.row(shared.rows[row])[output] = factor * sums[i / 2][2 * half + i % 2];
        }
    }
}

/// The order of one expert's visits is left to chance, since no result depends on its place in a tile.
__global__ void group_visits(const __grid_constant__ GroupVisits grouping) {
    int* counts = &shared_memory<int>();  // by expert; later, where its next visit goes
    const auto for_each = [](int count, auto visit) {
        for (int i = thread_index(); i < count; i += kThreads) visit(i);
        __syncthreads();
    };
    for_each(grouping.tile_count, [&](int tile) { grouping.tiles[tile] = {}; });
    for_each(grouping.expert_count, [&](int expert) { counts[expert] = 0; });
    for_each(grouping.visit_count, [&](int visit) {
        if (grouping.experts[visit] >= 0) atomicAdd(&counts[grouping.experts[visit]], 1);
    });
    for_each(1, [&](int /*first*/) {
        VisitTile* tile = grouping.tiles;
        for (int expert = 0, start = 0; expert < grouping.expert_count; ++expert) {
            const int count = counts[expert];
            for (int i = 0; i < count; i += kTile) *tile++ = {expert, {start + i, smaller(kTile, count - i)}};
            counts[expert] = start;
            start += count;
        }
    });
    for_each(grouping.visit_count, [&](int visit) {
        if (grouping.experts[visit] >= 0) grouping.order[atomicAdd(&counts[grouping.experts[visit]], 1)] = visit;
    });
}

}  // namespace

cudaError_t start(const UnpackPanel& unpacking, cudaStream_t stream) {
    const int64_t blocks =
        int64_t{divide_up(unpacking.rows.count, kTile)} * divide_up(unpacking.matrix.runs, kStageRuns);
    return start_kernel(unpack_panel, {blocks, kThreads, sizeof(Stage)}, unpacking, stream);
}

cudaError_t start(const TiledProduct& product, cudaStream_t stream) {
    const int64_t blocks = int64_t{product.tile_count} * divide_up(product.part.matrix.rows, kTile);
    return start_kernel(multiply_in_tiles, {blocks, kThreads, sizeof(Shared)}, product, stream);
}

cudaError_t start(const GroupVisits& grouping, cudaStream_t stream) {
    return start_kernel(group_visits, {1, kThreads, sizeof(int) * grouping.expert_count}, grouping, stream);
}

}  // namespace quern::cuda
