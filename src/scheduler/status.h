#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace quern {

/// What the scheduler is doing, and has done since it began.
struct SchedulerStatus {
    struct Model {
        bool is_loaded = false;
        size_t fixed_bytes = 0;  ///< 0 unless it is loaded.
        size_t state_bytes = 0;
        int cache_entries = 0;
        std::optional<std::chrono::steady_clock::time_point> unloads_at;  ///< If it stays idle.
        int stray_pages = 0;  ///< As counted when its last job ended. Any is a bug.

        int64_t loads = 0;
        int64_t finished_jobs = 0;
        int64_t abandoned_jobs = 0;  ///< They count as finished too.
        int64_t pauses = 0;
        int64_t steps = 0;
        int64_t prompt_tokens = 0;  ///< Of the jobs that have started.
        int64_t cached_tokens = 0;
        int64_t restored_tokens = 0;  ///< From disk.
        int64_t computed_tokens = 0;  ///< Of prompts and outputs, and again if they were lost in a pause.
        int64_t output_tokens = 0;
        int64_t drafted_tokens = 0;
        int64_t accepted_tokens = 0;  ///< Among those.
        int64_t expert_uses = 0;      ///< As in ExpertCounts.
        int64_t expert_reads = 0;
        double busy_seconds = 0;
    };

    std::vector<Model> models;
    int running_jobs = 0;
    int waiting_jobs = 0;
    size_t budget = 0;
    size_t bytes_in_use = 0;
    uint64_t saved_bytes = 0;
    int64_t damaged_pieces = 0;
};

}  // namespace quern
