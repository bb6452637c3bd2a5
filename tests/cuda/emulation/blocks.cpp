#include "blocks.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/half.h"

namespace emulation {

Running running;

namespace {

using boost::context::fiber;

constexpr unsigned kLanes = 32;

enum class Stop { AtWarp, AtBlock, AtEnd };

/// A fiber that runs the present kernel each time that it is resumed from its end.
struct Thread {
    fiber own;
    fiber scheduler;
    Stop stop = Stop::AtEnd;
    unsigned exchanges = 0;
    std::vector<std::pair<void*, std::array<std::byte, 16>>> copies;
};

struct Machine {
    std::deque<Thread> threads;
    Thread* current = nullptr;
    const std::function<void()>* kernel = nullptr;
    /// A lane may reach its next exchange before its neighbours have read the last, so they take turns at two.
    std::array<Offers, 2> offers{};
    std::minstd_rand random;
};

/// Never destroyed, since that would unwind the fibers.
Machine& machine() {
    static auto* const the_machine = new Machine;
    return *the_machine;
}

void pause(Stop stop) {
    Thread& thread = *machine().current;
    thread.stop = stop;
    thread.scheduler = std::move(thread.scheduler).resume();
}

void add_thread() {
    constexpr size_t kStackBytes = size_t{256} << 10;
    Thread& thread = machine().threads.emplace_back();
    thread.own = fiber(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
                       [&thread](fiber&& from) -> fiber {
                           thread.scheduler = std::move(from);
                           while (true) {
                               thread.exchanges = 0;
                               (*machine().kernel)();
                               QUERN_ASSERT(thread.copies.empty());
                               pause(Stop::AtEnd);
                           }
                       });
}

/// From anywhere, in either direction.
template <class Visit>
void in_some_order(unsigned count, Visit visit) {
    const unsigned start = machine().random() % count;
    const bool backwards = machine().random() % 2 == 0;
    for (unsigned i = 0; i < count; ++i) visit((backwards ? start + count - i : start + i) % count);
}

/// Up to a barrier, or to the end.
Stop run_warp(unsigned warp) {
    Machine& m = machine();
    while (true) {
        std::array<unsigned, 3> stops{};
        in_some_order(kLanes, [&](unsigned lane) {
            running.thread = warp * kLanes + lane;
            Thread& thread = *(m.current = &m.threads[running.thread]);
            thread.own = std::move(thread.own).resume();
            ++stops[static_cast<int>(thread.stop)];
        });
        const Stop stop = m.current->stop;
        QUERN_ASSERT(stops[static_cast<int>(stop)] == kLanes && "all lanes reach each warp operation and barrier");
        if (stop != Stop::AtWarp) return stop;
    }
}

void run_block(unsigned warps) {
    for (unsigned waiting = warps; waiting > 0;) {
        waiting = 0;
        in_some_order(warps, [&](unsigned warp) { waiting += run_warp(warp) == Stop::AtBlock ? 1 : 0; });
        QUERN_ASSERT((waiting == 0 || waiting == warps) && "all warps reach each barrier");
    }
}

float half_in(uint32_t pair, unsigned which) { return quern::half_to_float(static_cast<uint16_t>(pair >> 16 * which)); }

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& thread) {
    while (machine().threads.size() < threads) add_thread();
    machine().kernel = &thread;
    std::vector<std::byte> shared(shared_bytes);  // of just that size, for ASan
    in_some_order(blocks, [&](unsigned block) {
        std::fill(shared.begin(), shared.end(), std::byte{0xFF});  // which is NaN in every float type
        running = {0, block, threads, shared.data()};
        run_block(threads / kLanes);
    });
}

void wait_for_block() { pause(Stop::AtBlock); }

const Offers& exchange(const Offer& offer) {
    Offers& offers = machine().offers[machine().current->exchanges++ % 2];
    offers[running.thread % kLanes] = offer;
    pause(Stop::AtWarp);
    return offers;
}

void start_copy(void* to, const void* from, bool is_wanted) {
    QUERN_ASSERT((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 == 0);
    std::array<std::byte, 16> bytes{};
    std::memcpy(bytes.data(), from, bytes.size());
    if (!is_wanted) bytes = {};
    std::memset(to, 0xFF, bytes.size());
    machine().current->copies.emplace_back(to, bytes);
}

void wait_for_copies() {
    for (const auto& [to, bytes] : machine().current->copies) std::memcpy(to, bytes.data(), bytes.size());
    machine().current->copies.clear();
}

void load_matrices(uint32_t (&matrices)[4], const uint16_t* row, bool transposed) {
    QUERN_ASSERT(reinterpret_cast<uintptr_t>(row) % 16 == 0);
    Offer own{};
    std::memcpy(own.data(), row, 16);
    const Offers& rows = exchange(own);
    const unsigned group = running.thread % kLanes / 4;
    const unsigned in_group = running.thread % 4;
    for (unsigned m = 0; m < 4; ++m) {
        const auto element = [&](unsigned r, unsigned column) {
            return rows[8 * m + r][column / 2] >> column % 2 * 16 & 0xFFFFU;
        };
        matrices[m] = transposed ? element(2 * in_group, group) | element(2 * in_group + 1, group) << 16
                                 : rows[8 * m + group][in_group];
    }
}

void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    static const bool is_faulty = std::getenv("EMULATED_FAULT") != nullptr;
    const Offers& lanes = exchange({a[0], a[1], a[2], a[3], b0, b1});
    for (unsigned i = 0; i < 4; ++i) {
        const unsigned row = running.thread % kLanes / 4 + i / 2 * 8;
        const unsigned column = running.thread % 4 * 2 + i % 2;
        for (unsigned k = is_faulty ? 8 : 0; k < 16; ++k) {
            c[i] += half_in(lanes[row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2], k % 2) *
                    half_in(lanes[column * 4 + k % 8 / 2][4 + k / 8], k % 2);
        }
    }
}

}  // namespace emulation
