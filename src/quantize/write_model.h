#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern {

struct WriteOptions {
    int threads = 1;
    /// If set, each tensor is compared with its namesake there.
    const Checkpoint* original = nullptr;
    /// Called often, on the caller's thread, with bytes of tensors. It may throw to abandon the file.
    std::function<void(uint64_t done, uint64_t total)> on_progress{};
};

/// How far some values are from the original ones.
struct Deviation {
    double squared_misses = 0;
    double squared_values = 0;

    Deviation& operator+=(const Deviation& other);
    /// The root mean square of the misses, as a share of the values' own.
    double relative() const;
};

/// By name, with layer 2 before layer 10.
std::vector<const Tensor*> in_file_order(const Checkpoint& gguf);

/// Writes a GGUF model, whole or not at all. The threads make its rows a few megabytes ahead of the file, and their
/// count changes no byte. Returns each tensor's deviation, which is zero without `options.original`.
std::map<std::string, Deviation> write_model(const Checkpoint& gguf, const std::filesystem::path& path,
                                             const WriteOptions& options);

}  // namespace quern
