#include "base/machine.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <set>
#include <string>
#include <thread>

namespace quern {

namespace {

namespace fs = std::filesystem;

/// No limit is spelled "max" in version 2, which does not parse, and -1 in version 1.
std::optional<double> quota_in(const fs::path& group) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
        std::ifstream(group / "cpu.cfs_quota_us") >> quota;
        std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) return quota / period;
    return std::nullopt;
}

std::optional<double> memory_in(const fs::path& group) {
    double bytes = 0;
    if (std::ifstream(group / "memory.max") >> bytes || std::ifstream(group / "memory.limit_in_bytes") >> bytes)
        return bytes;
    return std::nullopt;
}

std::optional<double> tightest_limit(const fs::path& root, std::optional<double> (*limit_in)(const fs::path& group)) {
    std::optional<double> tightest;
    std::ifstream memberships(root / "proc/self/cgroup");
    // Each line is ID:CONTROLLERS:PATH. Version 1 mounts a tree under each list of controllers; version 2 has none.
    std::string id;
    std::string controllers;
    std::string path;
    while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
           std::getline(memberships, path)) {
        const fs::path mount = root / "sys/fs/cgroup" / controllers;
        for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
            if (const auto limit = limit_in(mount / group)) tightest = std::min(*limit, tightest.value_or(*limit));
            if (group.empty()) break;
        }
    }
    return tightest;
}

/// In one of the kernel's tables of sizes. 0 if it is not there.
size_t bytes_after(std::string_view label, const fs::path& table) {
    std::ifstream words(table);
    size_t kibibytes = 0;
    for (std::string word; words >> word;) {
        if (word == label && words >> kibibytes) break;
    }
    return kibibytes * 1024;
}

/// Sibling hyperthreads share one core's vector units, and count once.
int allowed_cores(pid_t process) {
    cpu_set_t allowed;
    if (sched_getaffinity(process, sizeof allowed, &allowed) != 0)
        return static_cast<int>(std::thread::hardware_concurrency());
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        std::string siblings = std::to_string(cpu);
        std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
        cores.insert(siblings);
    }
    return static_cast<int>(cores.size());
}

int thread_count_of(pid_t process) {
    // Rounding a quota down keeps the team from being throttled in the middle of a step.
    const double cores = allowed_cores(process);
    return std::max(1, static_cast<int>(std::min(cores, cgroup_cpu_quota().value_or(cores))));
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) { return tightest_limit(root, quota_in); }

std::optional<double> cgroup_memory_limit(const fs::path& root) { return tightest_limit(root, memory_in); }

double memory_limit() {
    struct sysinfo machine {};
    if (::sysinfo(&machine) != 0) return std::numeric_limits<double>::infinity();
    const double installed = static_cast<double>(machine.totalram) * machine.mem_unit;
    return std::min(installed, cgroup_memory_limit().value_or(installed)) +
           static_cast<double>(machine.totalswap) * machine.mem_unit;
}

double available_memory(const fs::path& root) {
    const size_t reported = bytes_after("MemAvailable:", root / "proc/meminfo");
    const double available = reported > 0 ? static_cast<double>(reported) : memory_limit();
    return std::min(available, cgroup_memory_limit(root).value_or(available));
}

size_t usual_memory_budget() { return static_cast<size_t>(0.85 * available_memory()); }

// getrusage would count what the parent held before it ran this program.
size_t peak_resident_bytes() { return bytes_after("VmHWM:", "/proc/self/status"); }

int default_thread_count() { return thread_count_of(0); }

int parents_thread_count() { return thread_count_of(::getppid()); }

}  // namespace quern
