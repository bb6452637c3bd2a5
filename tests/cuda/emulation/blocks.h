// Runs a kernel's threads as fibers, one at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulation {

struct Running {
    unsigned thread = 0;
    unsigned block = 0;
    unsigned threads = 0;
    void* shared = nullptr;
};
/// Kernels read their place from globals, as on a GPU.
extern Running running;

/// Blocks, warps and lanes take their turns in another order at each launch, and a warp runs as far ahead as barriers
/// let it. So a race shows as a wrong result, or as one that changes. One grid runs at a time.
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& thread);

void wait_for_block();

using Offer = std::array<uint32_t, 6>;
using Offers = std::array<Offer, 32>;
/// Waits for the whole warp, and returns what each lane has offered.
const Offers& exchange(const Offer& offer);

/// The target is spoiled at once, and filled only by the wait.
void start_copy(void* to, const void* from, bool is_wanted);
void wait_for_copies();

void load_matrices(uint32_t (&matrices)[4], const uint16_t* row, bool transposed);
void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace emulation
