#include "backend/cuda/ceilings.h"

#include <algorithm>
#include <limits>
#include <random>

#include "backend/cuda/gpu.h"
#include "base/stopwatch.h"

namespace quern::cuda {

namespace {

/// For one call, in the best of a few rounds.
double seconds_for(Queue& queue, const std::function<void()>& enqueue) {
    constexpr int kRounds = 3;
    constexpr int kCalls = 4;
    double best = std::numeric_limits<double>::infinity();
    for (int round = 0; round < kRounds; ++round) {
        queue.finish();
        const Stopwatch watch;
        for (int call = 0; call < kCalls; ++call) enqueue();
        queue.finish();
        best = std::min(best, watch.seconds() / kCalls);
    }
    return best;
}

}  // namespace

GpuCeilings measure_gpu_ceilings(const Gpu& gpu) {
    // The product is square, and its size is halved until its operands fit easily.
    size_t size = 8192;
    while (size > 64 && 32 * size * size + Placement::kSpareBytes > gpu.free_bytes()) size /= 2;
    const size_t bytes = 8 * size * size;
    const std::unique_ptr<Queue> queue = gpu.open_queue();
    std::byte* from = queue->allocate(bytes);
    std::byte* to = queue->allocate(bytes);

    // Zeros take less power, and would run faster than real numbers. These are small in either 16-bit type.
    std::vector<uint16_t> numbers(size * 64);
    std::ranges::generate(numbers, [random = std::minstd_rand()]() mutable { return (random() & 0x83FF) | 0x3800; });
    queue->copy(from, numbers.data(), sizeof(uint16_t) * numbers.size());
    for (size_t filled = sizeof(uint16_t) * numbers.size(); filled < bytes; filled *= 2)
        queue->copy(from + filled, from, filled);

    GpuCeilings ceilings;
    ceilings.memory_rate =
        2.0 * static_cast<double>(bytes) / seconds_for(*queue, [&] { queue->copy(to, from, bytes); });
    if (!gpu.facts().has_cublas) return ceilings;
    if (!gpu.facts().multiplies_bfloats()) ceilings.matrix_type = TensorType::F16;
    const auto side = static_cast<int>(size);
    const CublasProduct product{
        ceilings.matrix_type, side, side, side, from, size, from + bytes / 2, {reinterpret_cast<float*>(to), size}};
    ceilings.matrix_rate = 2.0 * side * side * side / seconds_for(*queue, [&] { queue->launch(product); });
    return ceilings;
}

}  // namespace quern::cuda
