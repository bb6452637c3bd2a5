#include "scheduler/share_gpus.h"

#include "base/error.h"

namespace quern {

namespace {

/// By device, with nothing for the CPU.
using Bytes = std::vector<size_t>;

Bytes bytes_of(const EnginePlan& plan, size_t devices) {
    Bytes bytes(devices);
    for (size_t device = 1; plan.fit() && device < devices; ++device)
        bytes[device] = plan.fit()->footprints[device].total();
    return bytes;
}

size_t weights_left_on_cpu(const EnginePlan& plan) {
    return plan.fit() ? plan.fit()->footprints[Placement::kCpu].weights : plan.weight_bytes();
}

/// Empty if the model would lose some of its speed there.
std::optional<EnginePlan> least_plan_beside(const Model& model, EngineOptions options, const Bytes& others) {
    options.devices.takes_extra = false;
    const EnginePlan alone(model, options);
    options.devices.reserved = others;
    try {
        EnginePlan beside(model, options);
        if (weights_left_on_cpu(beside) <= weights_left_on_cpu(alone)) return beside;
    } catch (const Error&) {
        // What the flags demand does not fit.
    }
    return std::nullopt;
}

}  // namespace

std::vector<EngineOptions> share_gpus(std::span<const Model> models, const EngineOptions& options) {
    std::vector<EngineOptions> result(models.size(), options);
    if (options.devices.gpus.empty() || models.size() < 2) return result;
    const size_t devices = options.devices.gpus.size() + 1;
    Bytes rooms(devices);
    Bytes taken(devices);
    std::vector<Bytes> least;
    for (const Model& model : models) {
        const std::optional<EnginePlan> plan = least_plan_beside(model, options, taken);
        if (!plan) return result;
        if (plan->fit()) rooms = plan->fit()->rooms;
        least.push_back(bytes_of(*plan, devices));
        for (size_t device = 1; device < devices; ++device) taken[device] += least.back()[device];
    }
    // What a model leaves of its share goes to those before it, and the first is the default.
    for (size_t left = models.size(); left > 0; --left) {
        Bytes& reserved = result[left - 1].devices.reserved = Bytes(devices);
        for (size_t device = 1; device < devices; ++device) {
            const size_t spare = rooms[device] - std::min(rooms[device], taken[device]);
            taken[device] -= least[left - 1][device];
            reserved[device] = taken[device] + spare - spare / left;
        }
        const Bytes own = bytes_of(EnginePlan(models[left - 1], result[left - 1]), devices);
        for (size_t device = 1; device < devices; ++device) taken[device] += own[device];
    }
    return result;
}

}  // namespace quern
