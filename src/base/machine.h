#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace quern {

/// The tightest CPU quota of this process's cgroup and those above it, in cores. Tests pass another `root` for "/".
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root = "/");
/// Likewise for memory, in bytes.
std::optional<double> cgroup_memory_limit(const std::filesystem::path& root = "/");

/// The most bytes that this process could ever hold, swap included.
double memory_limit();

/// The bytes that this process could take now without making others swap.
double available_memory(const std::filesystem::path& root = "/");

/// For weights, activations and state. The rest is for tokenizers, requests on their way in, and other programs.
size_t usual_memory_budget();

/// The most bytes that this process has had resident so far, mapped files included. 0 if the system does not say.
size_t peak_resident_bytes();

/// Threads worth running: one per physical core that the process may use, and no more than its quota.
int default_thread_count();
/// The same for the process that started this one, which may have bound it to fewer cores.
int parents_thread_count();

}  // namespace quern
