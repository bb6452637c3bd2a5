// Tensors that are other tensors in another form. None of these reads a weight until its rows are asked for.
#pragma once

#include <vector>

#include "checkpoint/tensor.h"

namespace quern {

/// Takes its name from `source`.
Tensor made_from(const Tensor& source, TensorType type, Shape shape, RowMaker maker);
/// Of the same shape, with each row made from that row of `source`.
Tensor made_row_by_row(const Tensor& source, TensorType type, decltype(RowMaker::make) make);

/// The same values in another shape. Blocks never straddle rows, so a new row must hold whole ones.
Tensor reshaped(const Tensor& tensor, Shape shape);

/// A matrix of rows [first, first + count).
Tensor some_rows(const Tensor& tensor, int64_t first, int64_t count);

/// A matrix of columns [first, first + count), which are whole blocks.
Tensor some_columns(const Tensor& tensor, int64_t first, int64_t count);

/// With its last two axes swapped.
Tensor transposed(const Tensor& tensor);

/// Row i is the tensor's row order[i]. If that changes the number of rows, the result is a matrix.
Tensor reordered(const Tensor& tensor, std::vector<int> order);

/// Column i is the tensor's column order[i]. Blocks cannot be taken apart, so those become F32.
Tensor with_columns(const Tensor& tensor, std::vector<int> order);

/// Tensors of one shape, along a new first axis.
Tensor stacked(std::vector<Tensor> parts);

Tensor zeros(Shape shape);

/// As it is if its elements are plain, and otherwise as F16.
Tensor unquantized(const Tensor& tensor);

/// As F32, times `factor`.
Tensor scaled(const Tensor& tensor, float factor);

}  // namespace quern
