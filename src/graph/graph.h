#pragma once

#include <vector>

#include "graph/ops.h"

namespace quern {

/// Which of a batch's tokens a value has rows for: all of them, or those whose logits are wanted.
enum class Rows { All, Wanted };

using NodeId = int;

struct Node {
    Op op;
    std::vector<NodeId> inputs;
    int width = 0;
    Rows rows = Rows::All;
};

/// One layer's keys and values, kept for each sequence.
struct CacheSpec {
    int heads = 0;
    int head_size = 0;
    int window = 0;  ///< A token sees this many positions, its own included. 0 means all.

    int first_visible(int position) const { return window > 0 && position >= window ? position - window + 1 : 0; }
};

/// A forward pass. It holds nothing about any batch, device or sequence length.
struct Graph {
    std::vector<Node> nodes;  ///< In the order they run: a node comes after its inputs, an Attend after its Store.
    std::vector<CacheSpec> caches;
    NodeId output = 0;

    NodeId add(Node node) {
        nodes.push_back(std::move(node));
        return size() - 1;
    }
    int size() const { return static_cast<int>(nodes.size()); }
};

}  // namespace quern
