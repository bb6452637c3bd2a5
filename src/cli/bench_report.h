// What `bench` found, as text and as JSON.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/ceilings.h"
#include "backend/cuda/ceilings.h"
#include "backend/mpi/network.h"
#include "cli/arguments.h"
#include "measure/op_meter.h"

namespace quern::cli {

struct BenchFlags {
    int prompt_tokens = 512;
    int generated_tokens = 128;
    int depth = 0;
    int runs = 5;
    bool profile = false;
    bool without_ceilings = false;
};

/// Prefill or decode. All but `speeds` are totals over the timed runs.
struct BenchPhase {
    std::vector<double> speeds;  ///< Each run's tokens per second. Empty for a phase that was left out.
    double seconds = 0;
    double tokens = 0;
    int64_t steps = 0;
    std::vector<OpTotal> ops;
    DraftCounts drafts;
    int64_t expert_uses = 0;  ///< As in ExpertCounts.
    int64_t expert_reads = 0;
    mpi::Traffic traffic;  ///< What all ranks sent.
};

struct BenchReport {
    BenchFlags asked;
    BenchPhase prefill;
    BenchPhase decode;
    std::optional<double> image_seconds;
    int threads = 0;
    Placement placement;  ///< Empty without a GPU.
    size_t weight_bytes = 0;
    size_t peak_bytes = 0;
    std::vector<size_t> peak_bytes_by_rank{};  ///< Empty for one process.
    std::optional<Ceilings> ceilings{};
    std::optional<cuda::GpuCeilings> gpu_ceilings{};  ///< In place of those.
};

std::string bench_text(const BenchReport& report, const Arguments& arguments);
std::string bench_json(const BenchReport& report, const Arguments& arguments);

}  // namespace quern::cli
