#include "quantize/column_kurtosis.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

#include "quantize/for_each_row.h"

namespace quern {

namespace {

size_t slice_count(const Tensor& matrix) {
    constexpr int64_t kLeastWeights = int64_t{1} << 18;
    constexpr int64_t kMostSlices = 64;
    return std::clamp<int64_t>(matrix.elements() / kLeastWeights, 1, kMostSlices);
}

}  // namespace

ColumnKurtosis::ColumnKurtosis(Tensor matrix) : matrix_(std::move(matrix)), slices_(slice_count(matrix_)) {}

void ColumnKurtosis::sum(size_t index) {
    Slice& slice = slices_[index];
    const std::lock_guard lock(slice.mutex);
    if (slice.is_summed) return;
    const int64_t columns = matrix_.columns();
    const auto start_of = [&](size_t i) { return matrix_.rows() * static_cast<int64_t>(i) / std::ssize(slices_); };
    const int64_t first = start_of(index);
    const int64_t count = start_of(index + 1) - first;
    slice.squares.assign(columns, 0);
    slice.fourth_powers.assign(columns, 0);
    for_each_row(matrix_, first, count, [&](int64_t /*row*/, std::span<const float> values) {
        for (int64_t column = 0; column < columns; ++column) {
            const double square = double{values[column]} * values[column];
            slice.squares[column] += square;
            slice.fourth_powers[column] += square * square;
        }
    });
    matrix_.release_rows(first, count);
    slice.is_summed = true;
}

const std::vector<float>& ColumnKurtosis::values() {
    for (size_t index = claimed_++; index < slices_.size(); index = claimed_++) sum(index);
    const std::lock_guard lock(mutex_);
    if (!values_.empty()) return values_;

    std::vector<double> squares(matrix_.columns());
    std::vector<double> fourth_powers(matrix_.columns());
    for (size_t index = 0; index < slices_.size(); ++index) sum(index);  // waits for those that others claimed
    for (Slice& slice : slices_) {
        std::ranges::transform(squares, std::exchange(slice.squares, {}), squares.begin(), std::plus());
        std::ranges::transform(fourth_powers, std::exchange(slice.fourth_powers, {}), fourth_powers.begin(),
                               std::plus());
    }
    const auto kurtosis = [rows = static_cast<double>(matrix_.rows())](double square, double fourth_power) {
        return static_cast<float>(square > 0 ? rows * fourth_power / square / square : 1);
    };
    std::ranges::transform(squares, fourth_powers, std::back_inserter(values_), kurtosis);
    return values_;
}

}  // namespace quern
