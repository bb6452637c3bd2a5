#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "checkpoint/tensor.h"

namespace quern {

/// How heavy the tails of each column of a matrix are: mean(w^4) / mean(w^2)^2, which is 3 for a bell curve, and far
/// more for a column with outliers. The matrix is read on first use, by all the threads that ask meanwhile.
class ColumnKurtosis {
public:
    explicit ColumnKurtosis(Tensor matrix);

    /// The same bits on any number of threads.
    const std::vector<float>& values();

private:
    /// Sums over some rows.
    struct Slice {
        std::mutex mutex;
        bool is_summed = false;
        std::vector<double> squares;
        std::vector<double> fourth_powers;
    };

    void sum(size_t index);

    Tensor matrix_;
    std::vector<Slice> slices_;
    std::atomic<size_t> claimed_ = 0;
    std::mutex mutex_;
    std::vector<float> values_;
};

}  // namespace quern
