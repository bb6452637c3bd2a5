// Each `run` is one op of row_ops.h, for one row, on a whole block. A barrier follows it.
#include <algorithm>

#include "backend/cuda/device/cache.cuh"
#include "backend/cuda/device/chain.cuh"
#include "backend/cuda/device/kernels.h"

namespace quern::cuda {

namespace {

constexpr int kMostThreads = 1024;
/// A thread has this many loads under way at once.
constexpr int kAtOnce = 4;

struct Shared {
    float floats[kMostThreads / kWarp];
    uint32_t words[kMostThreads / kWarp];
};

__device__ float block_sum(float value) { return over_block(value, Plus{}, shared_memory<Shared>().floats); }

/// The threads that share some work: the block, or one warp.
struct Team {
    bool is_block = true;

    __device__ int rank() const { return is_block ? thread_index() : lane_index(); }
    __device__ int size() const { return is_block ? thread_count() : kWarp; }
    __device__ float sum(float value) const { return is_block ? block_sum(value) : over_lanes(value, Plus{}); }

    __device__ void for_each(int count, auto visit) const {
#pragma unroll kAtOnce
        for (int i = rank(); i < count; i += size()) visit(i);
    }
    __device__ float sum_of(int count, auto term) const {
        float total = 0;
        for_each(count, [&](int i) { total += term(i); });
        return sum(total);
    }
    /// y[i] = value(i). The compiler cannot move a load above a store that might alias it, so this does that by hand.
    template <class T>
    __device__ void assign(T* y, int count, auto value) const {
        for (int first = rank(); first < count; first += kAtOnce * size()) {
            T values[kAtOnce];
#pragma unroll
            for (int k = 0; k < kAtOnce; ++k)
                values[k] = value(first + k * size() < count ? first + k * size() : first);
#pragma unroll
            for (int k = 0; k < kAtOnce; ++k) {
                if (first + k * size() < count) y[first + k * size()] = values[k];
            }
        }
    }
};

/// Calls `visit(team, first feature)` for each run of `size` features. Short runs go to a warp each.
__device__ void for_each_run(int width, int size, auto visit) {
    const Team team{size == width || size > 16 * kWarp};
    const int teams = thread_count() / team.size();
    for (int first = thread_index() / team.size() * size; first < width; first += teams * size) visit(team, first);
}

/// Calls `visit(i)` on whole warps, so also for some i past `count`.
__device__ void for_each_in_step(int count, auto visit) {
    for (int i = thread_index(); i - lane_index() < count; i += thread_count()) visit(i);
}

/// Magnitudes compare as their bits do. That way NaN is the largest, and a fault shows in the logits.
__device__ uint32_t magnitude_bits(float x) { return __float_as_uint(x) & 0x7FFFFFFFU; }

__device__ void run(const row::Copy& op, int row) {
    const int source = op.source.data != nullptr ? op.source[row] : row;
    if (source < 0) return;
    const float* x = op.x.row(source);
    float* y = op.y.row(row);
    if (op.size == op.width) return Team().assign(y, op.width, [&](int i) { return x[i]; });
    Team().for_each(op.width, [&](int i) { y[i / op.size * op.step + i % op.size] = x[i]; });
}

__device__ void run(const row::Pick& op, int row) {
    Team().assign(op.y.row(row), op.width, [&](int i) {
        const int start = op.starts != nullptr ? static_cast<int>(op.starts[i / op.size]) : i / op.size * op.step;
        return op.x.row(row)[start + (op.repeats ? 0 : i % op.size)];
    });
}

__device__ void run(const row::Pad& op, int row) {
    Team().assign(op.y.row(row), round_up(op.width, kRun),
                  [&](int i) { return i < op.width ? op.x.row(row)[i] : 0.0F; });
}

__device__ void run(const row::Fill& op, int row) {
    const float value = op.scale * __uint_as_float(op.value[row]);
    Team().for_each(op.width, [&](int i) { op.y.row(row)[i] = value; });
}

template <class Format>
[[gnu::noinline]] __device__ void decode_row(WeightRow row, float* y, int width) {
#pragma unroll 1
    for (unsigned column = threadIdx.x; column < static_cast<unsigned>(width); column += blockDim.x) {
        if constexpr (Format::kType == TensorType::F32) {
            y[column] = load_global<float>(row.start + 4 * column);
        } else if constexpr (is_plain(Format::kType)) {
            const uint32_t bits = load_global<uint16_t>(row.start + 2 * column);
            y[column] = Format::kType == TensorType::F16 ? from_half(bits) : __uint_as_float(bits << 16);
        } else {
            const auto block = row.block_of<Format>(column / kRun);
            const auto i = static_cast<int>(first_weight<Format>(column / kRun) + column % kRun);
            if constexpr (format::Quantized<Format>) {
                constexpr int kGroupSize = Format::kCoding.group;
                y[column] = decoded_weight<Format>(block, i, codes_of<Format>(block, i / 4, row.codebook),
                                                   scale_of<Format>(block, i / kGroupSize));
            } else {
                y[column] = Format::value(block, i);
            }
        }
    }
}

__device__ void run(const row::Lookup& op, int row) {
    float* y = op.y.row(row);
    if (op.index[row] < 0) return Team().for_each(op.width, [&](int i) { y[i] = 0; });
    const WeightRow weights = row_of(op.table, op.index[row]);
    format::with(op.table.type, [&]<class Format>(Format) { decode_row<Format>(weights, y, op.width); });
}

__device__ void run(const row::Norm& op, int row) {
    for_each_run(op.width, op.size, [&](Team team, int first) {
        const float* x = op.x.row(row) + first;
        const auto size = static_cast<float>(op.size);
        const float mean = op.centres ? team.sum_of(op.size, [&](int i) { return x[i]; }) / size : 0;
        const float squares = team.sum_of(op.size, [&](int i) { return (x[i] - mean) * (x[i] - mean); });
        const float factor = 1 / sqrtf(squares / size + op.epsilon);
        team.assign(op.y.row(row) + first, op.size, [&](int i) {
            return (x[i] - mean) * factor * (op.gain != nullptr ? op.gain[i] : 1) +
                   (op.bias != nullptr ? op.bias[i] : 0);
        });
    });
}

__device__ void run(const row::Elementwise& op, int row) {
    for (int first = thread_index(); first < op.width; first += kAtOnce * thread_count()) {
        int columns[kAtOnce];
        float values[kAtOnce];
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) {
            // Past the end, a thread does its first column again.
            columns[k] = first + k * thread_count() < op.width ? first + k * thread_count() : first;
            values[k] = op.x.row(row)[columns[k]];
        }
        apply(op.chain, row, columns, values);
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) op.y.row(row)[columns[k]] = values[k];
    }
}

__device__ void run(const row::Sum& op, int row) {
    for_each_run(op.width, op.size, [&](Team team, int first) {
        const float total = team.sum_of(op.size, [&](int i) { return op.x.row(row)[first + i]; });
        team.for_each(op.size, [&](int i) { op.y.row(row)[first + i] = total; });
    });
}

__device__ void run(const row::Mix& op, int row) {
    for (int i = thread_index(); i < op.width; i += thread_count()) {
        const float* coefficients = op.matrix.row(row) + i / op.size * op.vector_count;
        const float* features = op.vectors.row(row) + i % op.size;
        float sum = 0;
        for (int vector = 0; vector < op.vector_count; ++vector)
            sum += coefficients[vector] * features[vector * op.size];
        op.y.row(row)[i] = sum;
    }
}

__device__ void run(const row::Angles& op, int row) {
    const int pairs = op.width / 2;
    for (int pair = thread_index(); pair < pairs; pair += thread_count()) {
        const float angle = static_cast<float>(op.position[row]) * op.frequencies[pair];
        op.y.row(row)[pair] = cosf(angle) * op.magnitude;
        op.y.row(row)[pairs + pair] = sinf(angle) * op.magnitude;
    }
}

__device__ void run(const row::Sharpness& op, int row) {
    const int periods = (op.position[row] + op.offset) / op.period;
    if (thread_index() == 0) *op.y.row(row) = 1 + op.growth * log1pf(static_cast<float>(periods));
}

__device__ void run(const row::Rotate& op, int row) {
    const float* x = op.x.row(row);
    const float* angles = op.angles.row(row);
    Team().assign(op.y.row(row), op.width, [&](int i) {
        const int feature = i % op.head_size;
        if (feature >= 2 * op.pairs) return x[i];
        const bool is_second = op.adjacent ? feature % 2 == 1 : feature >= op.pairs;
        const int distance = op.adjacent ? 1 : op.pairs;
        const int pair = op.adjacent ? feature / 2 : feature - (is_second ? distance : 0);
        return x[i] * angles[pair] + (is_second ? x[i - distance] : -x[i + distance]) * angles[op.pairs + pair];
    });
}

/// The matrix is a Kronecker product: an index's bits above a lane's are summed directly, and the rest by shuffles.
__device__ void run(const row::Hadamard& op, int row) {
    for_each_in_step(op.width, [&](int i) {
        float sum = 0;
        if (i < op.width) {
            const int first = i & -op.size;
            for (int j = (i - first) % kWarp; j < op.size; j += kWarp)
                sum += __popc(i & j & -kWarp) % 2 == 0 ? op.x.row(row)[first + j] : -op.x.row(row)[first + j];
        }
        for (int bit = 1; bit < smaller(op.size, kWarp); bit *= 2)
            sum = __shfl_xor_sync(kAllLanes, sum, bit) + ((i & bit) == 0 ? sum : -sum);
        if (i < op.width) op.y.row(row)[i] = sum * op.factor;
    });
}

__device__ void run(const row::Store& op, int row) {
    const int chunks = op.plane.chunks;
    with_cache_type(op.plane.type, [&]<TensorType kType>() {
        for (int i = thread_index(); i < op.width / op.head_size * chunks; i += thread_count()) {
            store_chunk(CachedHead<kType>(op.plane, op.page[row], i / chunks), op.position[row] % kPage, i % chunks,
                        op.x.row(row) + i / chunks * op.head_size, op.head_size);
        }
    });
}

/// How many of `count` are ahead of number `own`, among those that are `allowed`.
__device__ int rank_of(const float* scores, int count, int own, auto allowed) {
    int rank = 0;
    for (int other = 0; other < count; ++other)
        rank +=
            (scores[other] > scores[own] || (scores[other] == scores[own] && other < own)) && allowed(other) ? 1 : 0;
    return rank;
}

/// Sets `y` to 1 for the chosen experts, and to 0 for the rest.
__device__ void choose_experts(const row::Route& op, float* scores, float* y) {
    const int size = op.width / op.groups;
    float* merits = scores + op.width;
    float* is_kept = merits + op.groups;
    const bool keeps_all = op.kept_groups == op.groups;
    if (!keeps_all) {
        Team().for_each(op.groups, [&](int group) {
            float first = -INFINITY;
            float second = -INFINITY;
            for (int expert = group * size; expert < (group + 1) * size; ++expert) {
                second = fmaxf(second, fminf(first, scores[expert]));
                first = fmaxf(first, scores[expert]);
            }
            merits[group] = orderable(op.judged_by > 1 && size > 1 ? first + second : first);
        });
        __syncthreads();
        for (int group = thread_index(); group < op.groups; group += thread_count())
            is_kept[group] = rank_of(merits, op.groups, group, [](int) { return true; }) < op.kept_groups ? 1 : 0;
        __syncthreads();
    }
    const auto allowed = [&](int expert) { return keeps_all || is_kept[expert / size] != 0; };
    for (int expert = thread_index(); expert < op.width; expert += thread_count())
        y[expert] = allowed(expert) && rank_of(scores, op.width, expert, allowed) < op.chosen ? 1 : 0;
}

__device__ void run(const row::Route& op, int row) {
    const float* logits = op.logits.row(row);
    float* scores = op.scores.row(row);
    float* y = op.y.row(row);
    const auto largest_of = [&](auto counts) {
        float largest = -INFINITY;
        Team().for_each(op.width,
                        [&](int expert) { largest = counts(expert) ? fmaxf(largest, logits[expert]) : largest; });
        return over_block(largest, Largest{}, shared_memory<Shared>().floats);
    };
    // In proportion to the gates, and scaled so that the gate of `largest` is at least a half and cannot vanish.
    const auto weigh = [&](int expert, float largest) {
        const float shift = fminf(largest, 0);
        return op.is_sigmoid ? 1 / (expf(shift) + expf(shift - logits[expert])) : expf(logits[expert] - largest);
    };
    float largest = op.is_sigmoid ? 0 : largest_of([](int) { return true; });
    float divisor = op.is_sigmoid ? 1 : Team().sum_of(op.width, [&](int expert) { return weigh(expert, largest); });
    Team().for_each(op.width, [&](int expert) {
        const float bias = op.bias != nullptr ? op.bias[expert] : 0;
        scores[expert] = orderable(op.follows_logits ? logits[expert] : weigh(expert, largest) / divisor + bias);
    });
    __syncthreads();
    choose_experts(op, scores, y);

    // Each thread now reads only the marks that it wrote.
    if (op.renormalises) {
        largest = largest_of([&](int expert) { return y[expert] != 0; });
        divisor = Team().sum_of(op.width, [&](int expert) { return y[expert] != 0 ? weigh(expert, largest) : 0; });
    }
    Team().for_each(op.width, [&](int expert) {
        if (y[expert] != 0)
            y[expert] = weigh(expert, largest) / divisor * (op.scales != nullptr ? op.scales[expert] : 1);
    });
}

__device__ void run(const row::ListVisits& op, int row) {
    if (warp_index() > 0) return;
    int* experts = op.experts + row * op.chosen;
    int listed = 0;
    for (int expert = lane_index(); expert - lane_index() < op.width; expert += kWarp) {
        const bool is_visited = expert < op.width && (op.weights.data == nullptr || op.weights.row(row)[expert] != 0);
        const unsigned visited = __ballot_sync(kAllLanes, is_visited);
        const int place = listed + __popc(visited & ((1U << lane_index()) - 1));
        if (is_visited && place < op.chosen) experts[place] = expert;
        listed += __popc(visited);
    }
    for (int place = listed + lane_index(); place < op.chosen; place += kWarp) experts[place] = -1;
}

__device__ void run(const row::AddUpdates& op, int visit) {
    if (op.visits.experts[visit] < 0) return;
    const ExpertMatrix& matrix = op.matrices[op.visits.experts[visit]];
    const float* x = op.x.row(visit / op.visits.per_input_row);
    if (matrix.bias != nullptr) Team().for_each(op.width, [&](int i) { op.y.row(visit)[i] += matrix.bias[i]; });
    for (int index = 0; index < matrix.update_count; ++index) {
        const Update update = matrix.updates[index];
        const float strength = update.scale * __uint_as_float((op.strengths + update.adapter)[visit / op.chosen]);
        for (int r = 0; r < update.rank; ++r) {
            const float narrow =
                strength * Team().sum_of(op.inputs, [&](int i) { return x[i] * update.down[i * update.rank + r]; });
            Team().for_each(op.width, [&](int i) { op.y.row(visit)[i] += narrow * update.up[r * op.width + i]; });
        }
    }
}

__device__ void run(const row::AddVisits& op, int row) {
    Team().assign(op.y.row(row), op.width, [&](int i) {
        float sum = 0;
        for (int visit = row * op.chosen; visit < (row + 1) * op.chosen; ++visit) {
            if (op.experts[visit] >= 0) sum += op.weights.row(row)[op.experts[visit]] * op.results.row(visit)[i];
        }
        return sum;
    });
}

/// A thread makes one word, so eight lanes make a run.
__device__ void run(const row::ToCodes& op, int row) {
    constexpr int kWords = kRun / 4;
    const int words = op.width / 4;
    for_each_in_step(words, [&](int word) {
        float values[4];
        uint32_t largest = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            values[i] = op.x.row(row)[4 * smaller(word, words - 1) + i];
            largest = Largest{}(largest, magnitude_bits(values[i]));
        }
        const float range = __uint_as_float(over_lanes<kWords>(largest, Largest{}));
        // Dividing 127 by a smaller range would overflow, and such values round to nothing anyway.
        const float inverse = range > 0x1p-120F ? 127 / range : 0;
        uint32_t codes = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) codes |= (__float2int_rn(values[i] * inverse) & 0xFFU) << (8 * i);
        const int sum = over_lanes<kWords / 2>(dot_bytes(format::each_byte(1), codes, 0), Plus{});
        if (word >= words) return;
        op.codes.row(row)[word / kWords].words[word % kWords] = codes;
        RunScale& scale = op.scales.row(row)[word / kWords];
        if (word % kWords == 0) scale.step = range / 127;
        if (word % (kWords / 2) == 0) scale.sums[word % kWords / (kWords / 2)] = static_cast<int16_t>(sum);
    });
}

/// Writes `pack(low, high)` for each pair of features, up to a whole run.
__device__ void pack_pairs(const float* x, int width, uint16_t* y, auto pack) {
    Team().assign(reinterpret_cast<uint32_t*>(y), round_up(width, kRun) / 2, [&](int pair) {
        return pack(2 * pair < width ? x[2 * pair] : 0.0F, 2 * pair + 1 < width ? x[2 * pair + 1] : 0.0F);
    });
}

__device__ void run(const row::ToHalves& op, int row) {
    const float* x = op.x.row(row);
    uint32_t largest = 0;
    Team().for_each(op.width, [&](int i) { largest = Largest{}(largest, magnitude_bits(x[i])); });
    largest = over_block(largest, Largest{}, shared_memory<Shared>().words);
    // The largest lands between 2^13 and 2^14.
    const int exponent = larger(static_cast<int>(largest >> 23) - 13, 1);
    const float inverse = __uint_as_float((254 - exponent) << 23);
    if (thread_index() == 0) *op.factors.row(row) = __uint_as_float(exponent << 23);
    pack_pairs(x, op.width, op.y.row(row),
               [&](float low, float high) { return to_halves(low * inverse, high * inverse); });
}

__device__ void run(const row::ToBfloats& op, int row) {
    const auto rounded = [](float x) {
        const uint32_t bits = __float_as_uint(x);
        return x == x ? (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16 : 0x7FC0U;  // to nearest, ties to even
    };
    pack_pairs(op.x.row(row), op.width, op.y.row(row),
               [&](float low, float high) { return rounded(low) | rounded(high) << 16; });
}

__global__ void __launch_bounds__(kMostThreads) run_row_program(const __grid_constant__ RowProgram program) {
    for (int index = 0; index < program.count; ++index) {
        if (index > 0) __syncthreads();
        program.ops[index].visit([](const auto& op) { run(op, block_index()); });
    }
}

}  // namespace

cudaError_t start(const RowProgram& program, cudaStream_t stream) {
    // A few rows wait on the memory's latency, and many on its bandwidth.
    const int most = program.rows <= kFewRows ? kMostThreads : kMostThreads / 4;
    const int threads = std::min(round_up(divide_up(program.widest, kAtOnce), kWarp), most);
    return start_kernel(run_row_program, {program.rows, threads, sizeof(Shared)}, program, stream);
}

}  // namespace quern::cuda
