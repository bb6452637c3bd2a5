#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/kv_type.h"
#include "base/view.h"
#include "state/batch.h"

namespace quern {

/// The work that a result takes in principle, however a back end goes about it.
struct Cost {
    Cost& operator+=(const Cost& other) {
        bytes += other.bytes;
        operations += other.operations;
        return *this;
    }

    /// Of matrices and state, each read once by a node in a step. Activations and small constants are left out.
    double bytes = 0;
    /// The multiplications and additions of matrix products, attention and recurrences.
    double operations = 0;
};

/// What nodes of different layers have in common.
struct OpLabel {
    bool operator==(const OpLabel&) const = default;

    std::string kind;
    std::string type;  ///< Of its matrices or cache, if it has any.
    std::string shape;
};

/// One node's sizes, from which its cost in any step follows.
class OpCost {
public:
    OpCost(const Graph& graph, const Node& node, const KvType& kv_type);

    const OpLabel& label() const { return label_; }
    /// Without the inputs, each row is taken to choose its experts at random.
    Cost in(const Batch& batch, std::span<const ConstView> inputs) const;

private:
    void describe_cache(const CacheSpec& cache, const KvType& type);
    Cost of_attention(const Batch& batch, RowSet rows) const;
    Cost of_experts(int rows, ConstView weights) const;
    Cost of_likely_experts(int rows) const;

    OpLabel label_;
    Rows rows_;
    Cost per_row_;
    double bytes_per_step_ = 0;
    double bytes_per_sequence_ = 0;

    int cache_ = -1;     // that it attends to
    int most_read_ = 0;  // of its positions, if there is a limit
    Cost per_position_;  // its bytes for each sequence that sees it, and its operations for each row
    std::vector<Cost> experts_;
    int chosen_ = 0;
};

}  // namespace quern
