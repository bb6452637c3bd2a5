// A predictor is a small network that is trained with a model, to guess further tokens cheaply. It takes a token and
// the model's features for the one before, and gives logits for the next, followed by features to go on from.
//
// It is traced as a graph of its own, which lists the model's caches before any that it adds. Grafted into the model's
// graph, it shares the head's weights, and its keys and values lie in the same pages as the model's.
#pragma once

#include "graph/graph.h"

namespace quern {

// The exports of a graph that has had a predictor grafted.
constexpr int kFeaturesExport = 0;  ///< For all tokens if the predictor has a cache to fill, or else the wanted ones.
constexpr int kGuessExport = 1;     ///< For the wanted drafts.

/// Takes the nodes from `first` on out of the graph, with the caches that only they use. Of the earlier nodes they may
/// read only those that have no inputs. The last is their output.
Graph cut_off(Graph& graph, NodeId first);

/// Adds a predictor's nodes, with drafts for their rows.
void graft(Graph& graph, const Graph& predictor);

inline bool has_grafted_predictor(const Graph& graph) { return !graph.exports.empty(); }
/// If not, it attends over the model's.
bool predictor_has_cache(const Graph& graph);

}  // namespace quern
