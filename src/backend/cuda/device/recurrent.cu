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
        if (row > sequence.rows.first) {
            op.y.row(row)[i] = op.x.row(row - 1)[i];
            continue;
        }
        op.y.row(row)[i] = sequence.read >= 0 ? op.slots.pages.row(sequence.read)[i] : 0;
        op.slots.pages.row(sequence.write)[i] = op.x.row(row + sequence.rows.count - 1)[i];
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
    }
    for_each_key([&](int k, int key) { state_in(sequence.write)[key] = state[k]; });
}

}  // namespace

cudaError_t start(const Previous& previous, cudaStream_t stream) {
    return start_kernel(shift_rows, {previous.rows, std::min(round_up(previous.width, kWarp), 1024)}, previous, stream);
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
