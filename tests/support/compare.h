#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <vector>

namespace quern::test {

using Table = std::vector<std::vector<float>>;

/// The worst row's relative L2 error. NaN if any value is.
inline double worst_relative_error(const Table& found, const Table& expected) {
    EXPECT_EQ(found.size(), expected.size());
    EXPECT_FALSE(expected.empty());
    double worst = 0;
    for (size_t row = 0; row < expected.size(); ++row) {
        double error = 0;
        double size = 0;
        for (size_t i = 0; i < expected[row].size(); ++i) {
            error += std::pow(double{found.at(row).at(i)} - expected[row][i], 2);
            size += std::pow(double{expected[row][i]}, 2);
        }
        if (std::isnan(error)) return error;
        if (error > 0) worst = std::max(worst, std::sqrt(error / size));
    }
    return worst;
}

inline testing::AssertionResult same_bits(const Table& a, const Table& b) {
    if (a.empty() || a.size() != b.size()) return testing::AssertionFailure() << a.size() << " rows and " << b.size();
    for (size_t row = 0; row < a.size(); ++row) {
        if (a[row].size() != b[row].size() ||
            std::memcmp(a[row].data(), b[row].data(), a[row].size() * sizeof(float)) != 0) {
            return testing::AssertionFailure() << "row " << row << " differs";
        }
    }
    return testing::AssertionSuccess();
}

}  // namespace quern::test
