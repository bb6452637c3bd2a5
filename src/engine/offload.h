// From the parts of a model that go on GPUs to a device for each node.
#pragma once

#include "engine/fit.h"

namespace quern {

/// The device of each part.
struct Offload {
    std::vector<int> layers;   ///< Their dense weights and their state. The last entry is the head's.
    std::vector<int> experts;  ///< Likewise.
    int tower = Placement::kCpu;
    int tables = Placement::kCpu;  ///< Those that are only looked up in.
};

class Placer {
public:
    /// `graph` is the model's after the passes, and must outlive this. Refuses a pattern that names no matrix.
    Placer(const Model& model, const Graph& graph, const DeviceOptions& options);

    /// An op runs where its weights or its state are, and any other where its layer is.
    std::vector<int> devices(const Offload& offload) const;

private:
    const Graph& graph_;
    std::vector<std::optional<int>> overrides_;  // by node
    std::vector<NodeId> leaders_;                // by node: one whose device it must share, or itself
};

/// About how many bytes each part takes.
struct PartSizes {
    std::vector<double> layers;
    double outside_layers = 0;  ///< The head, a tower and tables, with their activations.
    double overhead = 0;        ///< What any GPU needs to work in.
};

/// Of the parts that one device has.
PartSizes size_parts(const Graph& graph, int layers, const Fit& fit, int device);

/// What a device holds, such as "layers 8-31, head".
std::string describe_share(const Graph& graph, int layers, const Placement& placement, int device);

}  // namespace quern
