// The ops that treat each row alone. A row goes through a run of these at once, in one task.
#pragma once

#include <functional>

#include "backend/cpu/routine.h"

namespace quern::cpu {

/// Writes one row of a node's result to `y`. Of inputs with the node's own kind of rows, it reads only that row.
using RowFunction = std::function<void(const Work& work, int row, float* y)>;

/// Empty for an op that has a Routine instead, and for a Slice.
RowFunction make_row_function(const Graph& graph, const Node& node, const Resources& resources);

/// Applies a Norm to a row of `width` features.
void normalize(const Kernels& kernels, const op::Norm& norm, int width, const float* x, float* y);

}  // namespace quern::cpu
