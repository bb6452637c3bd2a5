#include "engine/fit.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backend/cuda/gpu.h"
#include "backend/cuda/split_backend.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/proportion.h"
#include "base/rounding.h"
#include "engine/balance.h"
#include "engine/offload.h"
#include "graph/passes.h"

namespace quern {

namespace {

constexpr int kCpu = Placement::kCpu;
/// A context that the user did not ask for is cut to this before any weights are left on the CPU.
constexpr int kShortContext = 4096;

/// How much goes on the GPUs. Raising any of these takes more of their memory.
struct Amounts {
    int layers = 0;
    int head = 0;
    int tower = 0;
    int expert_layers = 0;                 // from the last layer back
    std::vector<int> own_expert_layers{};  // by device, from its own last layer back
    int tables = 0;
    StateSize state{};
};

class Fitter {
public:
    Fitter(const Model& model, const DeviceOptions& options, const FitRequest& request)
        : options_(options),
          request_(request),
          graph_(fuse(prune_rows(model.graph))),
          placer_(model, graph_, options),
          layers_(static_cast<int>(model.graph.layer_ends.size())) {
        for (const auto& gpu : options.gpus) {
            const size_t free = gpu->free_bytes();
            const size_t reserved = options.reserved.empty() ? 0 : options.reserved[rooms_.size()];
            whole_rooms_.push_back(free - std::min(free, Placement::kSpareBytes));
            rooms_.push_back(whole_rooms_.back() - std::min(whole_rooms_.back(), reserved));
        }
    }

    std::optional<Fit> fit() {
        std::vector<int> all(options_.gpus.size());
        std::iota(all.begin(), all.end(), 1);
        // Layers run one after another, so a second GPU adds room but no speed.
        if (all.size() > 1 && !options_.spreads && options_.shares.empty()) {
            const auto roomiest = static_cast<int>(std::max_element(rooms_.begin() + 1, rooms_.end()) - rooms_.begin());
            start_on({options_.main_device.value_or(roomiest)});
            if (fits() && fill()) return result();
        }
        start_on(all);
        const Fit least = measure(deal());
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
        const int context = request_.may_cut_context ? std::min(limits.context, kShortContext) : limits.context;
        amounts_ = {.layers = std::min(asked, layers_),
                    .head = asked > layers_ ? 1 : 0,
                    .expert_layers = asked,
                    .own_expert_layers = std::vector<int>(rooms_.size()),
                    .state = {divide_up(context, kPagePositions), std::min(limits.images, StateSize::kFewImages)}};
    }

    /// True if all that bears on speed or on the context has fitted.
    bool fill() {
        bool is_whole = options_.layers || raise(amounts_.layers, layers_);
        if (amounts_.layers > 0) {
            if (!options_.layers) is_whole &= raise(amounts_.head, 1);
            is_whole &= raise(amounts_.tower, 1);
            if (!options_.layers) is_whole &= raise(amounts_.expert_layers, layers_);
        }
        // Where the user has dealt the layers, one GPU may be full while others have room for their own experts.
        for (const int device : options_.shares.empty() ? std::vector<int>() : devices_)
            raise(amounts_.own_expert_layers[device], layers_);

        const int most_pages =
            options_.takes_extra ? divide_up(request_.limits.context, kPagePositions) : amounts_.state.context_pages;
        if (!fits(true)) amounts_.state.context_pages = 1;  // the host's budget holds less
        is_whole &= raise(amounts_.state.context_pages, most_pages, true);
        if (!options_.takes_extra) return is_whole;
        raise(amounts_.state.images, request_.limits.images, true);
        if (amounts_.layers == layers_ && layers_ > 0) raise(amounts_.tables, 1, true);
        raise(amounts_.state.parts, options_.shared_contexts * StateSize::kParts, true);
        return is_whole;
    }

    bool raise(int& amount, int most, bool counts_host = false) {
        return raise_while(amount, most, [&] { return fits(counts_host); });
    }

    bool fits(bool counts_host = false) const {
        const Fit fit = measure(deal());
        for (int device = 1; device < std::ssize(rooms_); ++device) {
            if (fit.footprints[device].total() > rooms_[device]) return false;
        }
        const Footprint& host = fit.footprints[kCpu];
        // Experts that overflow the budget anyway will stay on disk, in half of what the other weights leave.
        const size_t dense = host.weights - host.experts.resident + host.working;
        const bool are_on_disk = host.weights + host.working > request_.host_bytes;
        const size_t needed = are_on_disk ? dense + host.experts.least_cache + 2 * host.state_bytes() : host.total();
        return !counts_host || request_.host_bytes == 0 || needed <= request_.host_bytes;
    }

    /// Settles which GPU has what.
    Offload deal() const {
        const int last = devices_.back();
        if (devices_.size() == 1) return offload({amounts_.layers}, options_.main_device.value_or(last));
        if (!options_.shares.empty()) {
            const auto has_share = [&](int device) { return options_.shares[device - 1] > 0; };
            return offload(deal_in_proportion(amounts_.layers, options_.shares),
                           options_.main_device.value_or(*std::find_if(devices_.rbegin(), devices_.rend(), has_share)));
        }
        std::vector<int> counts(devices_.size());
        counts.back() = amounts_.layers;
        const PartSizes sizes = size_parts(graph_, layers_, measure(offload(counts, last)), last);
        const std::vector<double> rooms(rooms_.begin() + 1, rooms_.end());
        Deal best{{}, std::numeric_limits<double>::infinity()};
        int main = last;
        for (const int device : options_.main_device ? std::vector{*options_.main_device} : devices_) {
            std::vector<double> taken(rooms.size());
            taken[device - 1] = sizes.outside_layers;
            Deal deal = balance(std::span(sizes.layers).last(amounts_.layers), rooms, taken, sizes.overhead);
            if (deal.fullness <= best.fullness) std::tie(best, main) = std::pair(std::move(deal), device);
        }
        return offload(best.counts, main);
    }

    /// `counts` has the layers of each of `devices_`.
    Offload offload(const std::vector<int>& counts, int main) const {
        Offload result{std::vector(layers_ + 1, kCpu), std::vector(layers_ + 1, kCpu), amounts_.tower * main,
                       amounts_.tables * main};
        result.layers[layers_] = result.experts[layers_] = amounts_.head * main;
        for (int layer = layers_ - amounts_.layers, index = 0; const int device : devices_) {
            for (const int end = layer + counts[index++]; layer < end; ++layer) {
                result.layers[layer] = device;
                const bool has_room =
                    layers_ - layer <= amounts_.expert_layers || end - layer <= amounts_.own_expert_layers[device];
                if (has_room && layer >= options_.cpu_expert_layers) result.experts[layer] = device;
            }
        }
        return result;
    }

    Fit measure(const Offload& offload) const {
        Fit fit{{options_.gpus, placer_.devices(offload)},
                amounts_.state.capacity(graph_, request_),
                amounts_.state.limits(request_)};
        fit.footprints = measure_split(graph_, fit.placement, fit.capacity);
        return fit;
    }

    std::optional<Fit> result() const {
        Fit fit = measure(deal());
        if (!fit.placement.uses_gpu() && options_.is_required) {
            fail("a GPU has room for {}, which holds no layer of this model; lower -c, or use --device cpu",
                 format_bytes(std::ranges::max(rooms_)));
        }
        if (!fit.placement.uses_gpu()) return std::nullopt;
        fit.rooms = whole_rooms_;
        for (int device = 0; device < fit.placement.device_count(); ++device)
            fit.contents.push_back(describe_share(graph_, layers_, fit.placement, device));
        return fit;
    }

    const DeviceOptions& options_;
    const FitRequest& request_;
    const Graph graph_;
    const Placer placer_;
    const int layers_;
    // By device: with and without what other models will take.
    std::vector<size_t> whole_rooms_{0};
    std::vector<size_t> rooms_{0};
    std::vector<int> devices_;  // that may get layers
    Amounts amounts_;
};

}  // namespace

StateLimits StateSize::limits(const FitRequest& request) const {
    StateLimits cut = request.limits;
    cut.context = std::min(cut.context, context_pages * kPagePositions);
    cut.images = images;
    return cut;
}

Capacity StateSize::capacity(const Graph& graph, const FitRequest& request) const {
    StateLayout layout = StateLayout::of(graph, limits(request));
    const auto grow = [&](int& count) { count = static_cast<int>(int64_t{count} * parts / kParts); };
    grow(layout.slots);
    for (StateLayout::Group& group : layout.groups) {
        if (group.of == CacheSpec::Of::Sequence) grow(group.pages);
    }
    return {request.limits.batch, std::move(layout), request.kv_type};
}

size_t Fit::gpu_bytes() const {
    size_t bytes = 0;
    for (const Footprint& footprint : std::span(footprints).subspan(1)) bytes += footprint.total();
    return bytes;
}

std::optional<Fit> fit_to_gpus(const Model& model, const DeviceOptions& options, const FitRequest& request) {
    if (options.gpus.empty()) return std::nullopt;
    return Fitter(model, options, request).fit();
}

}  // namespace quern
