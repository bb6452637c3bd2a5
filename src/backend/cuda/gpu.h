// All that the back end asks of the CUDA runtime. Only device/ includes CUDA's headers, so the rest builds anywhere.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/cuda/launches.h"
#include "backend/cuda/placement.h"

namespace quern::cuda {

/// A stream of work on one GPU, which is done in order, some time before `finish` returns. Any call may throw.
class Queue {
public:
    /// Rows of bytes, on the device or on the host.
    using Source = RowsView<const std::byte>;
    using Target = RowsView<std::byte>;
    using Replay = std::function<void()>;

    virtual ~Queue() = default;

    /// On the device, for as long as the queue lasts.
    virtual std::byte* allocate(size_t bytes) = 0;
    virtual void fill(std::byte* to, size_t bytes, uint8_t value) = 0;
    /// The host's memory must stay as it is until the copy is done.
    virtual void copy(void* to, const void* from, size_t bytes) = 0;
    virtual void copy_rows(Target to, Source from, size_t row_bytes, int rows) = 0;
    virtual void launch(const Launch& launch) = 0;
    /// Captures what `enqueue` would add to the queue as a graph, which each call of the result adds. The result is
    /// empty if that cannot be done, and must not outlast the queue.
    virtual Replay record(const std::function<void()>& enqueue) = 0;
    virtual void finish() = 0;
};

/// The GPUs of several processes, which sum values among themselves with NCCL.
class Team {
public:
    virtual ~Team() = default;

    /// On this process's GPU.
    virtual float* values() = 0;
    /// Every member calls it, and has the sum of the first `count` values when it returns. One with no term adds zeros.
    virtual void sum(size_t count, bool has_term) = 0;
};

/// What one member makes and passes to the others, so that they can find each other.
using TeamTicket = std::vector<std::byte>;

class Gpu {
public:
    struct Facts {
        bool multiplies_bfloats() const { return capability >= 80; }

        int index = 0;
        std::string model;
        int capability = 0;  ///< Such as 75 for Turing.
        int multiprocessors = 0;
        bool has_cublas = false;
    };

    explicit Gpu(Facts facts) : facts_(std::move(facts)) {}
    virtual ~Gpu() = default;

    const Facts& facts() const { return facts_; }
    std::string name() const { return "CUDA" + std::to_string(facts_.index); }

    virtual size_t free_bytes() const = 0;
    virtual std::unique_ptr<Queue> open_queue() const = 0;
    /// Host memory that every GPU can copy without the host's help.
    virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const = 0;

    /// Whether NCCL is installed. The next two need it.
    virtual bool can_join_teams() const = 0;
    virtual TeamTicket start_team() const = 0;
    /// Returns when all members have joined. Each has room for so many values.
    virtual std::unique_ptr<Team> join_team(const TeamTicket& ticket, int member, int members, size_t values) const = 0;

private:
    Facts facts_;
};

struct FoundGpus {
    Gpus gpus;
    std::string why_none;
    bool is_fault = false;  ///< There are none although a driver is installed.
};

/// A program gets this from device/runtime.cpp, or without nvcc from device/absent.cpp.
FoundGpus find_gpus();

}  // namespace quern::cuda
