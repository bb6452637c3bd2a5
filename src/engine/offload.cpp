#include "engine/offload.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <regex>
#include <set>

#include "base/error.h"
#include "state/page_pool.h"

namespace quern {

namespace {

std::vector<Matrix> matrices_of(const Node& node) {
    const auto* lookup = std::get_if<op::Lookup>(&node.op);
    return lookup != nullptr ? std::vector{lookup->table} : multiplied_matrices(node.op);
}

std::regex compile(const std::string& pattern) {
    try {
        return std::regex(pattern);
    } catch (const std::regex_error&) {
        fail("-ot's pattern {} is not a regular expression; check its brackets and backslashes", quote(pattern));
    }
}

/// A folder's matrices also answer to their GGUF names, so one pattern serves both formats.
std::vector<std::optional<int>> find_overrides(const Model& model, const Graph& graph, const DeviceOptions& options) {
    std::vector<std::optional<int>> devices(graph.size());
    if (options.overrides.empty()) return devices;
    std::multimap<std::string, std::string> gguf_names;
    for (const Binding& binding : model.transcript.bindings) {
        for (const Tensor& part : binding.parts) {
            if (part.name != binding.gguf_name) gguf_names.emplace(part.name, binding.gguf_name);
        }
    }
    std::vector<std::set<std::string>> names(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
        for (const Matrix& matrix : matrices_of(graph.nodes[id])) {
            names[id].insert(matrix->name);
            for (auto [name, end] = gguf_names.equal_range(matrix->name); name != end; ++name)
                names[id].insert(name->second);
        }
    }
    for (const auto& [text, device] : options.overrides) {
        const std::regex pattern = compile(text);
        bool is_used = false;
        for (NodeId id = 0; id < graph.size(); ++id) {
            if (std::ranges::none_of(names[id], [&](const auto& name) { return std::regex_search(name, pattern); }))
                continue;
            is_used = true;
            if (!devices[id]) devices[id] = device;
        }
        if (!is_used) fail("-ot's pattern {} matches no matrix of this model; leave it out", quote(text));
    }
    return devices;
}

/// A tied embedding goes with the head, and all users of a cache with the first that has tokens for rows.
std::vector<NodeId> find_leaders(const Graph& graph) {
    std::map<const Tensor*, NodeId> products;
    std::map<int, NodeId> cache_users;
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        if (const auto* linear = std::get_if<op::Linear>(&node.op))
            products.try_emplace(linear->parts[0].weight.get(), id);
        if (cache_of(node.op) >= 0 && node.rows.of != Rows::Of::Patches) cache_users.try_emplace(cache_of(node.op), id);
    }
    std::vector<NodeId> leaders(graph.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Op& op = graph.nodes[id].op;
        const auto* lookup = std::get_if<op::Lookup>(&op);
        if (lookup != nullptr && products.contains(lookup->table.get())) leaders[id] = products[lookup->table.get()];
        if (cache_users.contains(cache_of(op))) leaders[id] = cache_users[cache_of(op)];
    }
    return leaders;
}

/// Such as "0-3, 7".
std::string as_ranges(const std::set<int>& numbers) {
    std::vector<std::string> ranges;
    for (const int first : numbers) {
        if (numbers.contains(first - 1)) continue;
        int last = first;
        while (numbers.contains(last + 1)) ++last;
        ranges.push_back(last > first ? fmt::format("{}-{}", first, last) : fmt::format("{}", first));
    }
    return fmt::format("{}", fmt::join(ranges, ", "));
}

}  // namespace

Placer::Placer(const Model& model, const Graph& graph, const DeviceOptions& options)
    : graph_(graph), overrides_(find_overrides(model, graph, options)), leaders_(find_leaders(graph)) {
    for (NodeId id = 0; id < graph.size(); ++id) {
        if (!overrides_[leaders_[id]]) overrides_[leaders_[id]] = overrides_[id];
    }
}

std::vector<int> Placer::devices(const Offload& offload) const {
    const auto device_of = [&](NodeId id) {
        const Node& node = graph_.nodes[id];
        if (overrides_[id]) return *overrides_[id];
        if (node.rows.of == Rows::Of::Patches) return offload.tower;
        if (std::holds_alternative<op::Lookup>(node.op)) return offload.tables;
        return (std::holds_alternative<op::Experts>(node.op) ? offload.experts : offload.layers)[node.layer];
    };
    std::vector<int> devices(graph_.size());
    std::ranges::transform(leaders_, devices.begin(), device_of);
    return devices;
}

PartSizes size_parts(const Graph& graph, int layers, const Fit& fit, int device) {
    const Footprint& footprint = fit.footprints[device];
    const StateLayout& state = footprint.state;
    PartSizes sizes{std::vector<double>(layers + 1)};
    // By group, or PageRef::kSlots, and then by layer. A layer's part of a page is in proportion to its features.
    std::map<int, std::map<int, double>> features;
    std::set<const Tensor*> matrices;
    std::set<int> caches;
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        if (fit.placement.devices[id] != device) continue;
        const bool in_tower = node.rows.of == Rows::Of::Patches;
        const int layer = in_tower || std::holds_alternative<op::Lookup>(node.op) ? layers : node.layer;
        for (const Matrix& matrix : matrices_of(node)) {
            if (matrices.insert(matrix.get()).second) sizes.layers[layer] += static_cast<double>(stored_bytes(*matrix));
        }
        if (const int cache = cache_of(node.op);
            std::holds_alternative<op::Attend>(node.op) && caches.insert(cache).second)
            features[state.group_of_cache[cache]][layer] += graph.caches[cache].heads * graph.caches[cache].head_size;
        if (const int slot = slot_of(node.op); slot >= 0)
            features[PageRef::kSlots][layer] +=
                graph.slots[slot].heads * graph.slots[slot].rows * graph.slots[slot].columns;
    }
    for (const auto& [group, by_layer] : features) {
        const double pages = group == PageRef::kSlots ? state.slots : state.groups[group].pages;
        double total = 0;
        for (const auto& [layer, count] : by_layer) total += count;
        for (const auto& [layer, count] : by_layer)
            sizes.layers[layer] += pages * static_cast<double>(state.page_bytes(group)) * count / total;
    }

    const BatchLimits& batch = fit.capacity.batch;
    const MemoryPlan plan = plan_memory(graph, batch);
    const auto is_here = [&](NodeId id) { return fit.placement.devices[id] == device; };
    const auto tower =
        std::ranges::find_if(graph.nodes, [](const Node& node) { return node.rows.of == Rows::Of::Patches; });
    size_t floats =
        is_here(graph.output) ? static_cast<size_t>(graph.nodes[graph.output].width) * batch.wanted_rows : 0;
    if (tower != graph.nodes.end() && is_here(static_cast<NodeId>(tower - graph.nodes.begin())))
        floats += plan.arena_size - plan.patches_offset;
    const auto activations = static_cast<double>(std::min(sizeof(float) * floats, footprint.working));
    sizes.outside_layers = sizes.layers.back() + activations;
    sizes.layers.pop_back();
    sizes.overhead = static_cast<double>(footprint.working) - activations;
    return sizes;
}

std::string describe_share(const Graph& graph, int layers, const Placement& placement, int device) {
    std::set<int> dense;
    std::set<int> elsewhere;
    std::set<int> experts;
    std::set<std::string> others;
    for (NodeId id = 0; id < graph.size(); ++id) {
        const Node& node = graph.nodes[id];
        const bool is_product = std::holds_alternative<op::Linear>(node.op);
        const bool is_here = placement.devices[id] == device;
        if (node.rows.of == Rows::Of::Patches) {
            if (is_here && is_product) others.insert("tower");
        } else if (is_product && node.layer < layers) {
            (is_here ? dense : elsewhere).insert(node.layer);
        } else if (is_here && std::holds_alternative<op::Experts>(node.op)) {
            experts.insert(node.layer);
        } else if (is_here && (is_product || std::holds_alternative<op::Lookup>(node.op))) {
            others.insert(is_product ? "head" : "embeddings");
        }
    }
    std::set<int> whole = dense;
    std::erase_if(whole, [&](int layer) { return elsewhere.contains(layer); });
    std::erase_if(dense, [&](int layer) { return whole.contains(layer); });
    std::vector<std::string> parts;
    for (const auto& [label, numbers] : {std::pair{"", &whole}, {"part of ", &dense}, {"experts of ", &experts}}) {
        if (!numbers->empty())
            parts.push_back(fmt::format("{}layer{} {}", label, numbers->size() > 1 ? "s" : "", as_ranges(*numbers)));
    }
    parts.insert(parts.end(), others.begin(), others.end());
    return parts.empty() ? "no weights" : fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace quern
