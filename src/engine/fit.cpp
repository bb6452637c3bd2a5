#include "engine/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cuda/gpu.h"
#include "backend/cuda/split_backend.h"
#include "base/error.h"
#include "base/rounding.h"
#include "engine/offload.h"
#include "graph/passes.h"

namespace quern {

namespace {

/// A context that the user did not ask for is cut to this before any weights are left on the CPU.
constexpr int kShortContext = 4096;
constexpr int kFewImages = 2;
/// A shared state's size is counted in these parts of one full sequence.
constexpr int kParts = 16;
constexpr int kServedSequences = 4;

/// How much goes on the GPUs. Raising any of these takes more of their memory.
struct Amounts {
    int layers = 0;
    int head = 0;
    int tower = 0;
    std::vector<int> expert_layers;  // by device, from its last layer back
    int context_pages = 0;
    int images = 0;
    int tables = 0;
    int state_parts = kParts;
};

size_t bytes_of_nodes(const Graph& graph, const std::function<bool(const Node&)>& is_counted) {
    Graph part;
    std::ranges::copy_if(graph.nodes, std::back_inserter(part.nodes), is_counted);
    return matrix_bytes(part);
}

class Fitter {
public:
    Fitter(const Model& model, const DeviceOptions& options, const FitRequest& request)
        : options_(options),
          request_(request),
          graph_(fuse(prune_rows(model.graph))),
          placer_(model, graph_, options),
          layers_(static_cast<int>(model.graph.layer_ends.size())),
          tower_bytes_(bytes_of_nodes(graph_, [](const Node& node) { return node.rows.of == Rows::Of::Patches; })),
          head_bytes_(bytes_of_nodes(graph_, [&](const Node& node) { return node.layer == layers_; })) {
        for (const auto& gpu : options.gpus) {
            const size_t free = gpu->free_bytes();
            rooms_.push_back(free - std::min(free, Placement::kSpareBytes));
        }
    }

    std::optional<Fit> fit() {
        std::vector<int> all(options_.gpus.size());
        std::iota(all.begin(), all.end(), 1);
        // Layers run one after another, so a second GPU adds room but no speed.
        if (all.size() > 1 && !options_.spreads && options_.shares.empty()) {
            const auto roomiest = static_cast<int>(std::ranges::max_element(rooms_) - rooms_.begin());
            start_on({options_.main_device.value_or(roomiest)});
            if (fits(false) && fill()) return result();
        }
        start_on(all);
        const Fit least = measure();
        for (const int device : all)
            require_room(least.footprints[device], rooms_[device], least.placement.gpu(device));
        fill();
        return result();
    }

private:
    /// With only what the options demand.
    void start_on(std::vector<int> devices) {
        devices_ = std::move(devices);
        const StateLimits& limits = request_.limits;
        const int asked = options_.layers.value_or(0);
        amounts_ = {
            .layers = std::min(asked, layers_),
            .head = asked > layers_ ? 1 : 0,
            .expert_layers = std::vector(rooms_.size(), asked),
            .context_pages = divide_up(
                request_.may_cut_context ? std::min(limits.context, kShortContext) : limits.context, kPagePositions),
            .images = std::min(limits.images, kFewImages)};
    }

    /// True if all that bears on speed or on the context has fitted.
    bool fill() {
        bool is_whole = options_.layers || raise(amounts_.layers, layers_);
        if (amounts_.layers > 0) {
            if (!options_.layers) is_whole &= raise(amounts_.head, 1);
            is_whole &= raise(amounts_.tower, 1);
            for (const int device : devices_)
                is_whole &= options_.layers || raise(amounts_.expert_layers[device], layers_);
        }
        is_whole &= raise(amounts_.context_pages, divide_up(request_.limits.context, kPagePositions), true);
        raise(amounts_.images, request_.limits.images, true);
        if (amounts_.layers == layers_ && layers_ > 0) raise(amounts_.tables, 1, true);
        if (request_.host_bytes > 0) raise(amounts_.state_parts, kServedSequences * kParts, true);
        return is_whole;
    }

    /// Makes an amount as large as fits. True if that is `most`.
    bool raise(int& amount, int most, bool is_extra = false) {
        int fitting = amount;
        for (int too_much = most + 1, next = most; fitting + 1 < too_much; next = std::midpoint(fitting, too_much)) {
            amount = next;
            (fits(is_extra) ? fitting : too_much) = next;
        }
        amount = fitting;
        return amount >= most;
    }

    bool fits(bool is_extra) const {
        const Fit fit = measure();
        for (int device = 1; device < std::ssize(rooms_); ++device) {
            const double room = static_cast<double>(rooms_[device]) * (is_extra ? options_.growth_limit : 1);
            if (static_cast<double>(fit.footprints[device].total()) > room) return false;
        }
        return !is_extra || request_.host_bytes == 0 || fit.footprints[Placement::kCpu].total() <= request_.host_bytes;
    }

    int main_device() const {
        const auto has_share = [&](int device) { return options_.shares.empty() || options_.shares[device - 1] > 0; };
        return options_.main_device.value_or(*std::find_if(devices_.rbegin(), devices_.rend(), has_share));
    }

    double share_of(int device) const {
        if (!options_.shares.empty()) return options_.shares[device - 1];
        const size_t taken = device == main_device() ? amounts_.head * head_bytes_ + amounts_.tower * tower_bytes_ : 0;
        return static_cast<double>(rooms_[device] - std::min(rooms_[device], taken)) + 1;
    }

    Offload offload() const {
        Offload result{std::vector(layers_ + 1, Placement::kCpu), std::vector(layers_ + 1, Placement::kCpu),
                       amounts_.tower * main_device(), amounts_.tables * main_device()};
        result.layers[layers_] = result.experts[layers_] = amounts_.head * main_device();
        double total = 0;
        for (const int device : devices_) total += share_of(device);
        double so_far = 0;
        for (int layer = layers_ - amounts_.layers; const int device : devices_) {
            so_far += share_of(device);
            const int end = layers_ - amounts_.layers + static_cast<int>(std::lround(amounts_.layers * so_far / total));
            for (; layer < end; ++layer) {
                result.layers[layer] = device;
                if (layer >= options_.cpu_expert_layers && end - layer <= amounts_.expert_layers[device])
                    result.experts[layer] = device;
            }
        }
        return result;
    }

    Fit measure() const {
        StateLimits limits = request_.limits;
        limits.context = std::min(limits.context, amounts_.context_pages * kPagePositions);
        limits.images = amounts_.images;
        Fit fit{{options_.gpus, placer_.devices(offload())},
                {limits.batch, StateLayout::of(graph_, limits), request_.kv_type},
                limits};
        const auto grow = [&](int& count) { count = static_cast<int>(int64_t{count} * amounts_.state_parts / kParts); };
        grow(fit.capacity.state.slots);
        for (StateLayout::Group& group : fit.capacity.state.groups) {
            if (group.of == CacheSpec::Of::Sequence) grow(group.pages);
        }
        fit.footprints = measure_split(graph_, fit.placement, fit.capacity);
        return fit;
    }

    std::optional<Fit> result() const {
        Fit fit = measure();
        if (!fit.placement.uses_gpu()) return std::nullopt;
        fit.rooms = rooms_;
        for (int device = 0; device < fit.placement.device_count(); ++device)
            fit.contents.push_back(describe_share(graph_, layers_, fit.placement, device));
        return fit;
    }

    const DeviceOptions& options_;
    const FitRequest& request_;
    const Graph graph_;
    const Placer placer_;
    const int layers_;
    const size_t tower_bytes_;
    const size_t head_bytes_;
    std::vector<size_t> rooms_{0};  // by device
    std::vector<int> devices_;      // those that get layers
    Amounts amounts_;
};

}  // namespace

std::optional<Fit> fit_to_gpus(const Model& model, const DeviceOptions& options, const FitRequest& request) {
    if (options.gpus.empty()) return std::nullopt;
    return Fitter(model, options, request).fit();
}

}  // namespace quern
