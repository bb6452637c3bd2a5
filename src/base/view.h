#pragma once

#include <concepts>
#include <cstddef>

namespace quern {

/// Rows of values, `stride` apart, that something else owns and knows the size of. A stride of 0 repeats one row.
template <class T>
struct RowsView {
    T* data = nullptr;
    size_t stride = 0;

    constexpr T* row(int index) const { return data + index * stride; }
    constexpr RowsView from(int row_index, int column) const { return {row(row_index) + column, stride}; }
    template <std::same_as<const T> Const>
    constexpr operator RowsView<Const>() const {
        return {data, stride};
    }
};

using View = RowsView<float>;
using ConstView = RowsView<const float>;

}  // namespace quern
