#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "checkpoint/tensor.h"

namespace quern {

/// Calls `visit(row, values)` for rows [first, first + count).
void for_each_row(const Tensor& tensor, int64_t first, int64_t count, auto visit) {
    constexpr int64_t kRowsAtOnce = 16;  // a transposed tensor is slow to read by single rows
    const int64_t columns = tensor.columns();
    std::vector<float> values;
    for (int64_t i = 0; i < count; ++i) {
        if (i % kRowsAtOnce == 0) {
            values.resize(std::min(kRowsAtOnce, count - i) * columns);
            tensor.decode_row(first + i, values);
        }
        visit(first + i, std::span<const float>(values).subspan(i % kRowsAtOnce * columns, columns));
    }
}

}  // namespace quern
