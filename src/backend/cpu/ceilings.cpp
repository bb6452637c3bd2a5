#include "backend/cpu/ceilings.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/thread_team.h"
#include "base/error.h"
#include "base/mapping.h"
#include "base/stopwatch.h"

namespace quern {

namespace cpu {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;
/// A thread's work is cut up, so that a quicker thread can take some of it, as in a step.
constexpr int kTasksPerThread = 8;

/// Far more than the caches of the threads' cores hold.
size_t wanted_buffer(int threads) { return std::clamp(threads, 16, 128) * 32 * kMebibyte; }

/// One core seldom saturates memory with a single stream, and the best number differs between processors.
double read_rate(ThreadTeam& team, int tasks, size_t task_bytes, const PeakLoops& loops) {
    const Mapping buffer = Mapping::of_zeros(tasks * task_bytes);
    // Until it is written, every page is the same page of zeros.
    team.for_each(tasks, [&](int task, int) { std::memset(buffer.data() + task * task_bytes, 1, task_bytes); });
    double rate = 0;
    for (int pass = 0; pass < 3; ++pass) {
        for (int streams = 1; streams <= PeakLoops::kMostStreams; streams *= 2) {
            const Stopwatch watch;
            team.for_each(tasks,
                          [&](int task, int) { loops.read(buffer.data() + task * task_bytes, task_bytes, streams); });
            rate = std::max(rate, static_cast<double>(buffer.bytes().size()) / watch.seconds());
        }
    }
    return rate;
}

double int8_rate(ThreadTeam& team, int tasks, const PeakLoops& loops) {
    constexpr double kPassSeconds = 0.01;
    constexpr int kMostRounds = 1 << 24;
    double rate = 0;
    int rounds = 1 << 10;
    for (int full_passes = 0; full_passes < 6;) {
        std::atomic<int64_t> operations = 0;
        const Stopwatch watch;
        team.for_each(tasks, [&](int, int) { operations += loops.multiply(rounds); });
        const double seconds = watch.seconds();
        rate = std::max(rate, static_cast<double>(operations) / seconds);
        if (seconds < kPassSeconds && rounds < kMostRounds) {
            rounds *= 2;
        } else {
            ++full_passes;
        }
    }
    return rate;
}

}  // namespace
}  // namespace cpu

Ceilings measure_cpu_ceilings(int threads, const std::string& instruction_set, size_t most_bytes) {
    const cpu::Kernels kernels = cpu::select_kernels(instruction_set);
    cpu::ThreadTeam team(threads);
    const int tasks = threads * cpu::kTasksPerThread;
    constexpr size_t kUnit = cpu::PeakLoops::kLine * cpu::PeakLoops::kMostStreams;
    const size_t task_bytes = std::min(cpu::wanted_buffer(threads), most_bytes) / tasks / kUnit * kUnit;
    if (task_bytes == 0) fail("there is too little memory to measure the ceilings; pass --no-ceilings");
    return {cpu::read_rate(team, tasks, task_bytes, kernels.peak), cpu::int8_rate(team, tasks, kernels.peak),
            tasks * task_bytes, kernels.name};
}

}  // namespace quern
