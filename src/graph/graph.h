#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "graph/ops.h"
#include "graph/rows.h"

namespace quern {

using NodeId = int;

struct Node {
    Op op;
    std::vector<NodeId> inputs;
    int width = 0;
    Rows rows;
    int layer = 0;  ///< Set by `prune_rows`. What follows the last layer counts as one more.
};

/// One layer's keys and values.
struct CacheSpec {
    /// Whose they are, which decides how long they last and who sees them.
    enum class Of {
        Sequence,  ///< A token sees its own position and those before it.
        Image,     ///< Written once. A token sees the last run of adjacent images that it belongs to or follows.
        Tower,     ///< Lasts until the next Store. A real patch sees every patch, and padding sees the real ones.
    };

    int heads = 0;
    int head_size = 0;
    int window = 0;  ///< A token sees this many positions, its own included. 0 means all.
    Of of = Of::Sequence;
    /// If so, the window does not slide: a token sees back only to a multiple of it.
    bool is_chunked = false;
    /// If not 0, there is one head and there are no values. A key's first `latent` features serve as its value.
    int latent = 0;
    /// If so, a token sees the later positions too. So a sequence must come whole in one step, and cannot go on.
    bool sees_ahead = false;

    bool operator==(const CacheSpec&) const = default;
};

/// The first position that the token at `position` sees through a window.
inline int first_visible(int window, int position) {
    return window > 0 && position >= window ? position - window + 1 : 0;
}

/// Recurrent state that each sequence has: a matrix for each head, which starts at zero.
struct SlotSpec {
    int heads = 1;
    int rows = 1;
    int columns = 0;
};

/// A forward pass. It holds nothing about any batch, device or sequence length.
struct Graph {
    std::vector<Node> nodes;  ///< In the order they run: a node comes after its inputs, an Attend after its Store.
    std::vector<CacheSpec> caches;
    std::vector<SlotSpec> slots;
    NodeId output = 0;
    std::vector<NodeId> exports{};  ///< Further results, each for the rows that its node has.
    // Only a traced graph has these.
    std::vector<NodeId> layer_ends{};  ///< The residual stream after each layer, which is where control vectors go.
    NodeId features = 0;               ///< What the head reads, and embeddings are made of.
    /// The model's own, if it has one. It plays no part until it is grafted.
    std::shared_ptr<const Graph> predictor{};

    NodeId add(Node node) {
        nodes.push_back(std::move(node));
        return size() - 1;
    }
    int size() const { return static_cast<int>(nodes.size()); }
    /// The output, and then the exports.
    std::vector<NodeId> results() const {
        std::vector<NodeId> all = exports;
        all.insert(all.begin(), output);
        return all;
    }
    void renumber_results(std::span<const NodeId> new_ids) {
        output = new_ids[output];
        for (NodeId& id : exports) id = new_ids[id];
    }
    /// Whether a sequence must come whole, in one step.
    bool is_encoder() const { return std::ranges::any_of(caches, &CacheSpec::sees_ahead); }
};

}  // namespace quern
