// The ops whose state is a slot. A sequence may read and write the same slot, so one thread does both for each number.
#include <algorithm>

#include "backend/cuda/device/kernels.h"
#include "backend/cuda/device/threads.cuh"

namespace quern::cuda {

namespace {

__global__ void shift_rows(const __grid_constant__ Previous op) {
    const int row = block_index();
    const SequenceRows sequence = op.slots.sequences[op.sequence[row]];
    for (int i = thread_index(); i < op.width; i += thread_count()) {
        if (const int kept = op.slots.kept[row]; kept >= 0) op.slots.pages.row(kept)[i] = op.x.row(row)[i];
        if (row > sequence.rows.first) {
            op.y.row(row)[i] = op.x.row(row - 1)[i];
            continue;
        }
        op.y.row(row)[i] = sequence.read >= 0 ? op.slots.pages.row(sequence.read)[i] : 0;
        op.slots.pages.row(sequence.write)[i] = op.x.row(row + sequence.rows.count - 1)[i];
    }
}

constexpr int kBlockFeatures = 128;

/// A thread takes one feature of one sequence through its tokens, and keeps its state in the slot.
struct OwnFeature {
    __device__ OwnFeature(const Slots& slots, int width, int numbers) {
        const int blocks = divide_up(width, kBlockFeatures);
        const SequenceRows sequence = slots.sequences[block_index() / blocks];
        rows = sequence.rows;
        index = block_index() % blocks * kBlockFeatures + thread_index();
        if (index >= width) return;
        state = {slots.pages.row(sequence.write) + index, static_cast<size_t>(width)};
        for (int i = 0; i < numbers; ++i)
            *state.row(i) = sequence.read >= 0 ? slots.pages.row(sequence.read)[i * width + index] : 0;
    }

    RowRange rows;
    int index;
    View state;  ///< Null past the row's end.
};

Grid grid_of_features(const Slots& slots, int width) {
    return {int64_t{slots.sequence_count} * divide_up(width, kBlockFeatures), kBlockFeatures};
}

__global__ void convolve(const __grid_constant__ Convolution op) {
    const OwnFeature own(op.slots, op.width, op.earlier);
    if (own.state.data == nullptr) return;
    const auto input = [&](int token) {
        return token < 0 ? *own.state.row(op.earlier + token) : op.x.row(own.rows.first + token)[own.index];
    };
    for (int token = 0; token < own.rows.count; ++token) {
        float sum = 0;
        for (int tap = 0; tap <= op.earlier; ++tap)
            sum += op.taps[tap * op.width + own.index] * input(token - op.earlier + tap);
        op.y.row(own.rows.first + token)[own.index] = sum;
        const int kept = op.slots.kept[own.rows.first + token];
        for (int i = 0; kept >= 0 && i < op.earlier; ++i)
            op.slots.pages.row(kept)[i * op.width + own.index] = input(token + 1 - op.earlier + i);
    }
    for (int i = 0; i < op.earlier; ++i) *own.state.row(i) = input(own.rows.count - op.earlier + i);
}

__global__ void scan_states(const __grid_constant__ StateScan op) {
    const OwnFeature own(op.slots, op.width, op.states);
    if (own.state.data == nullptr) return;
    for (int row = own.rows.first; row < own.rows.first + own.rows.count; ++row) {
        const float step = op.step.row(row)[own.index];
        const float added = step * op.x.row(row)[own.index];
        const int kept = op.slots.kept[row];
        float result = 0;
        for (int n = 0; n < op.states; ++n) {
            float& state = *own.state.row(n);
            state = expf(step * op.rates[n * op.width + own.index]) * state + added * op.write.row(row)[n];
            result += state * op.read.row(row)[n];
            if (kept >= 0) op.slots.pages.row(kept)[n * op.width + own.index] = state;
        }
        op.y.row(row)[own.index] = result;
    }
}

/// A head's value features do not depend on one another. So this many lanes keep one row of its matrix in registers,
/// while the sequence's tokens pass over it.
constexpr int kLanes = 8;
constexpr int kBlockValues = 16;

template <int kKeys>
__global__ void __launch_bounds__(kLanes* kBlockValues) scan(const __grid_constant__ Recurrence op) {
    const int blocks_of_head = divide_up(op.size, kBlockValues);
    const SequenceRows sequence = op.slots.sequences[block_index() / blocks_of_head / op.heads];
    const int head = block_index() / blocks_of_head % op.heads * op.size;
    const int value = block_index() % blocks_of_head * kBlockValues + thread_index() / kLanes;
    // A thread past the head's end has no keys, but takes part in the sums.
    const auto for_each_key = [&](auto visit) {
#pragma unroll
        for (int k = 0; k < kKeys; ++k) {
            const int key = k * kLanes + thread_index() % kLanes;
            if (key < op.size && value < op.size) visit(k, key);
        }
    };
    const auto state_in = [&](int slot) {
        return op.slots.pages.row(slot) + static_cast<size_t>(head + value) * op.size;
    };

    float state[kKeys]{};
    if (sequence.read >= 0) for_each_key([&](int k, int key) { state[k] = state_in(sequence.read)[key]; });
    for (int row = sequence.rows.first; row < sequence.rows.first + sequence.rows.count; ++row) {
        const auto input = [&](ConstView of, int feature) { return __ldg(of.row(row) + head + feature); };
        const auto read_with = [&](ConstView vector) {
            float sum = 0;
            for_each_key([&](int k, int key) { sum += state[k] * input(vector, key); });
            return over_lanes<kLanes>(sum, Plus{});
        };
        const bool erases = op.probe.data != nullptr;
        const float before = op.reads_before_update ? read_with(op.query) : 0;
        const float found = erases ? read_with(op.probe) : 0;
        for_each_key([&](int k, int key) {
            state[k] = state[k] * input(op.decay, key) + input(op.value, value) * input(op.key, key);
            if (erases) state[k] += found * input(op.erase, key);
        });
        const float result = op.reads_before_update ? before : read_with(op.query);
        if (thread_index() % kLanes == 0 && value < op.size) op.y.row(row)[head + value] = result;
        if (const int kept = op.slots.kept[row]; kept >= 0)
            for_each_key([&](int k, int key) { state_in(kept)[key] = state[k]; });
    }
    for_each_key([&](int k, int key) { state_in(sequence.write)[key] = state[k]; });
}

}  // namespace

cudaError_t start(const Previous& previous, cudaStream_t stream) {
    return start_kernel(shift_rows, {previous.rows, std::min(round_up(previous.width, kWarp), 1024)}, previous, stream);
}

cudaError_t start(const Convolution& convolution, cudaStream_t stream) {
    return start_kernel(convolve, grid_of_features(convolution.slots, convolution.width), convolution, stream);
}

cudaError_t start(const StateScan& scan, cudaStream_t stream) {
    return start_kernel(scan_states, grid_of_features(scan.slots, scan.width), scan, stream);
}

cudaError_t start(const Recurrence& recurrence, cudaStream_t stream) {
    constexpr int kUsualHead = 64;
    const Grid grid{
        int64_t{recurrence.slots.sequence_count} * recurrence.heads * divide_up(recurrence.size, kBlockValues),
        kLanes * kBlockValues};
    if (recurrence.size <= kUsualHead) return start_kernel(scan<kUsualHead / kLanes>, grid, recurrence, stream);
    return start_kernel(scan<Recurrence::kLargestHead / kLanes>, grid, recurrence, stream);
}

}  // namespace quern::cuda
