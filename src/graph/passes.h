// Rewrites that speed up every family at once. None changes a bit of any result.
#pragma once

#include "graph/graph.h"

namespace quern {

/// Makes each node that no state depends on compute only the wanted rows, and drops nodes that nothing uses.
Graph prune_rows(const Graph& graph);

/// Gives each Experts of a pruned graph a guess at the next one's choice: that one's router, applied to the residual
/// stream as it is now.
Graph guess_experts(Graph graph);

/// Joins elementwise chains, and folds into each Linear its input's norm, the chain after it, and its siblings.
Graph fuse(Graph graph);

}  // namespace quern
