#pragma once

#include "backend/mpi/split.h"
#include "cli/flags.h"
#include "engine/device_options.h"

namespace quern::cli {

/// --device, and llama.cpp's flags for what goes on a GPU.
class DeviceFlags {
public:
    void declare(Flags& flags);

    /// Finds the GPUs and tests them. Says on standard error why any that might be expected is not used.
    DeviceOptions choose() const;
    /// One of its host's GPUs for a rank, or null. Those of one host take them in turn.
    std::shared_ptr<const cuda::Gpu> choose_for_rank(int rank_on_host) const;
    std::optional<mpi::Split> split() const { return split_; }
    const std::vector<double>& shares() const { return shares_; }
    /// For work that only the CPU can do: refuses --device cuda, and remarks on other flags for a GPU.
    void require_cpu(std::string_view work) const;

private:
    static constexpr int kCpu = -1;  // among CUDA's indices

    struct Override {
        std::string pattern;
        int gpu;
    };

    void set_device(const std::string& text);
    void add_overrides(const std::string& text);
    bool counts_gpus() const;
    bool asks_for_gpu() const;
    cuda::Gpus find() const;
    void apply_to(DeviceOptions& options) const;

    enum class Kind { Auto, Cpu, Cuda };
    Kind kind_ = Kind::Auto;
    std::vector<int> listed_;
    std::optional<int> layers_;
    bool has_cpu_experts_ = false;
    int cpu_expert_layers_ = 0;
    std::vector<Override> overrides_;
    std::optional<int> main_gpu_;
    std::vector<double> shares_;
    bool uses_one_gpu_ = false;
    std::optional<mpi::Split> split_;
};

}  // namespace quern::cli
