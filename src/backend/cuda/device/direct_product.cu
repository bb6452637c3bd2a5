// A block multiplies one strip of a matrix by a few rows of activations. Each thread has one row of weights and one
// slice of its columns, and the slices are added up in order.
#include <algorithm>
#include <bit>

#include "backend/cuda/device/chain.cuh"
#include "backend/cuda/device/kernels.h"
#include "backend/cuda/device/weights.cuh"

namespace quern::cuda {

namespace {

constexpr int kFewestSlices = 8;
constexpr int kMostSlices = 32;
/// A thread keeps sums for this many rows of activations, unless there is only one.
constexpr int kTileRows = 8;

/// A thread takes whole blocks, so that where the loop over their runs is unrolled, every index is a constant.
template <class Format>
constexpr unsigned kTurnRuns = larger(4, Format::kLayout.weights / kRun);

template <int kRows>
struct Sums {
    float of[kRows];
};

/// A thread's share of the columns, and how many rows of activations there are.
struct Slice {
    int index;
    int count;
    int rows;
};

template <class Format>
__device__ float dot_run(const CodedRun<Format>& weights, const RunCodes* codes, const RunScale* scale) {
    using Run = CodedRun<Format>;
    const auto low = load_global<uint4>(codes);
    const auto high = load_global<uint4>(&codes->words[4]);
    const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    const auto step_and_sums = load_global<uint2>(scale);
    const int sums[] = {static_cast<int16_t>(step_and_sums.y), static_cast<int>(step_and_sums.y) >> 16};
    float total = 0;
#pragma unroll
    for (int group = 0; group < Run::kGroups; ++group) {
        const int sum = Run::kGroups == 1 ? sums[0] + sums[1] : sums[group];
        int product = -Run::kZero * sum;
#pragma unroll
        for (int i = group * Run::kGroupWords; i < (group + 1) * Run::kGroupWords; ++i)
            product = dot_bytes(weights.codes[i], words[i], product);
        total += weights.scales[group].step * static_cast<float>(product);
        if constexpr (Format::kCoding.has_mins) total -= weights.scales[group].min * static_cast<float>(sum);
    }
    return total * __uint_as_float(step_and_sums.x);
}

// Each format's loop is a function of its own, so that one kernel serves them all, and a launch can mix them.

template <class Format, int kRows>
[[gnu::noinline]] __device__ Sums<kRows> dot_codes(WeightRow row, RowsView<RunCodes> codes, RowsView<RunScale> scales,
                                                   Slice slice) {
    constexpr unsigned kRuns = kTurnRuns<Format>;
    [[maybe_unused]] constexpr int kUnrolled = kRows == 1 && !format::Costly<Format> ? kRuns : 1;
    constexpr bool kMayOverrun = Format::kLayout.weights / kRun != int{kRuns};
    const auto runs = static_cast<unsigned>(row.runs);
    Sums<kRows> sums{};
#pragma unroll 1
    for (unsigned turn = slice.index; turn * kRuns < runs; turn += slice.count) {
        const auto first = row.block_of<Format>(turn * kRuns);
        const unsigned turn_runs = kMayOverrun ? smaller(kRuns, static_cast<int>(runs - turn * kRuns)) : kRuns;
        // There are too few registers to have all of a turn's loads under way at once.
        prefetch_together(first.bytes, static_cast<int>(first.moved_to(turn_runs).bytes - first.bytes), row.in_strip,
                          kStripRows);
#pragma unroll kUnrolled
        for (unsigned i = 0; i < kRuns; ++i) {
            // A branch would keep the later loads waiting, so a run past the end is computed, from the turn's first.
            const bool is_real = i < turn_runs;
            const unsigned run = turn * kRuns + (is_real ? i : 0);
            const CodedRun<Format> weights(first, is_real ? i : 0, row.codebook);
#pragma unroll
            for (int token = 0; token < kRows; ++token) {
                if (token > 0 && token >= slice.rows) break;
                const float product = dot_run(weights, codes.row(token) + run, scales.row(token) + run);
                sums.of[token] += is_real ? product : 0;
            }
        }
    }
    return sums;
}

template <int kRows>
__device__ void add_chunk(Sums<kRows>& sums, const auto& weights, ConstView x, int chunk, int rows) {
#pragma unroll
    for (int token = 0; token < kRows; ++token) {
        if (token > 0 && token >= rows) break;
        const FloatChunk<TensorType::F32> values(reinterpret_cast<const std::byte*>(x.row(token)), chunk);
#pragma unroll
        for (int i = 0; i < kChunk; ++i) sums.of[token] += weights[i] * values[i];
    }
}

template <class Format, int kRows>
[[gnu::noinline]] __device__ Sums<kRows> dot_floats(WeightRow row, ConstView x, Slice slice) {
    Sums<kRows> sums{};
    if constexpr (is_plain(Format::kType)) {
        using Chunk = FloatChunk<Format::kType>;
        constexpr int kChunks = (kRows == 1 ? 8 : 4) / Chunk::kVectors;
        const int chunks = row.runs * (kRun / kChunk);
        int first = slice.index;
        // The compiler would move each load behind any test of whether it is needed, so whole turns have none.
#pragma unroll 1
        for (; first + (kChunks - 1) * slice.count < chunks; first += kChunks * slice.count) {
            Chunk weights[kChunks];
#pragma unroll
            for (int k = 0; k < kChunks; ++k) weights[k] = Chunk(row.start, first + k * slice.count);
#pragma unroll
            for (int k = 0; k < kChunks; ++k) add_chunk(sums, weights[k], x, first + k * slice.count, slice.rows);
        }
#pragma unroll 1
        for (; first < chunks; first += slice.count) add_chunk(sums, Chunk(row.start, first), x, first, slice.rows);
    } else {
#pragma unroll 1
        for (int chunk = slice.index; chunk < row.runs * (kRun / kChunk); chunk += slice.count) {
            const auto column = static_cast<unsigned>(chunk) * kChunk;
            const auto first = static_cast<int>(first_weight<Format>(column / kRun) + column % kRun);
            float weights[kChunk];
#pragma unroll
            for (int i = 0; i < kChunk; ++i) weights[i] = Format::value(row.block_of<Format>(column / kRun), first + i);
            add_chunk(sums, weights, x, chunk, slice.rows);
        }
    }
    return sums;
}

/// Leaves each thread's sums in `partials`, as [row of activations][slice][row of the strip].
template <int kRows>
__device__ void multiply_strip(const DeviceMatrix& matrix, int strip, const Activations& x, RowRange rows,
                               float* partials) {
    // Neighbouring threads read neighbouring memory, which is along a plain row, but across a strip.
    const int slices = thread_count() / kStripRows;
    const bool along_row = is_plain(matrix.type);
    const int in_strip = along_row ? thread_index() / slices : thread_index() % kStripRows;
    const Slice slice{along_row ? thread_index() % slices : thread_index() / kStripRows, slices, rows.count};
    const WeightRow weights = row_of(matrix, strip * kStripRows + in_strip);
    Sums<kRows> sums{};
    format::with(matrix.type, [&]<class Format>(Format) {
        if constexpr (format::Quantized<Format>) {
            sums = dot_codes<Format, kRows>(weights, x.codes.from(rows.first, 0), x.scales.from(rows.first, 0), slice);
        } else {
            sums = dot_floats<Format, kRows>(weights, x.floats.from(rows.first, 0), slice);
        }
    });
#pragma unroll
    for (int token = 0; token < kRows; ++token)
        partials[token * thread_count() + slice.index * kStripRows + in_strip] = sums.of[token];
}

constexpr int strips_of(const DirectProduct::Part& part) { return divide_up(part.matrix.rows, kStripRows); }

/// Blocks that read the same weights are neighbours, so that all but one of them find those in the cache.
template <int kRows>
__global__ void __launch_bounds__(kMostSlices* kStripRows, 2)
    multiply_directly(const __grid_constant__ DirectProduct product) {
    const int tiles = divide_up(product.rows, kRows);
    const int first_row = block_index() % tiles * kRows;
    const RowRange inputs{first_row / product.visits.per_input_row, smaller(kRows, product.rows - first_row)};
    const int expert = product.visits.experts != nullptr ? product.visits.experts[first_row] : 0;
    if (expert < 0) return;
    int strip = block_index() / tiles;
    int index = 0;
    for (; strip >= strips_of(product.parts[index]); ++index) strip -= strips_of(product.parts[index]);

    const auto partials_of = [](int which) { return &shared_memory<float>() + which * kRows * thread_count(); };
#pragma unroll 1
    for (int which = 0; which <= (product.has_partner ? 1 : 0); ++which) {
        const DirectProduct::Part& part = product.parts[index + which];
        const DeviceMatrix matrix = part.by_expert != nullptr ? part.by_expert[expert].matrix : part.matrix;
        multiply_strip<kRows>(matrix, strip, product.x, inputs, partials_of(which));
    }
    __syncthreads();

    const int token = thread_index() / kStripRows;
    const int in_strip = thread_index() % kStripRows;
    const int columns[] = {strip * kStripRows + in_strip};
    if (token >= inputs.count || columns[0] >= product.parts[index].matrix.rows) return;
    const auto result_of = [&](int which) {
        const float* partials = partials_of(which) + token * thread_count();
        float sum = 0;
        for (int at = in_strip; at < thread_count(); at += kStripRows) sum += partials[at];
        const float* bias = product.parts[index + which].bias;
        return bias != nullptr ? sum + bias[columns[0]] : sum;
    };
    float values[] = {result_of(0)};
    apply(product.chain, first_row + token, columns, values, product.has_partner ? result_of(1) : 0);
    product.parts[index].y.row(first_row + token)[columns[0]] = values[0];
}

template <int kRows>
cudaError_t start_tiles(const DirectProduct& product, cudaStream_t stream) {
    static_assert(kRows <= kFewestSlices, "a thread for each result");
    int64_t strips = 0;
    for (int i = 0; i < (product.has_partner ? 1 : product.count); ++i) strips += strips_of(product.parts[i]);
    const DeviceMatrix& first = product.parts[0].matrix;
    unsigned turns = 0;
    format::with(first.type, [&]<class Format>(Format) { turns = divide_up(first.runs, kTurnRuns<Format>); });
    const int threads = kStripRows * std::clamp(static_cast<int>(std::bit_ceil(turns)), kFewestSlices, kMostSlices);
    const size_t shared_bytes = sizeof(float) * kRows * threads * (product.has_partner ? 2 : 1);
    return start_kernel(multiply_directly<kRows>, {strips * divide_up(product.rows, kRows), threads, shared_bytes},
                        product, stream);
}

}  // namespace

cudaError_t start(const DirectProduct& product, cudaStream_t stream) {
    const bool rows_go_alone = product.rows == 1 || product.visits.experts != nullptr;
    return rows_go_alone ? start_tiles<1>(product, stream) : start_tiles<kTileRows>(product, stream);
}

}  // namespace quern::cuda
