#pragma once

#include <numeric>
#include <vector>

namespace quern {

/// Some of a value's features, or some heads, in rising order.
using Features = std::vector<int>;

inline Features features_from(int first, int end) {
    Features features(end - first);
    std::iota(features.begin(), features.end(), first);
    return features;
}

inline bool are_adjacent(const Features& features) { return features.back() - features.front() < std::ssize(features); }

/// The runs of `size` that the features make up. They must be whole.
inline Features runs_in(const Features& features, int size) {
    Features runs;
    for (size_t i = 0; i < features.size(); i += size) runs.push_back(features[i] / size);
    return runs;
}

inline Features features_of_runs(const Features& runs, int size) {
    Features features;
    features.reserve(runs.size() * size);
    for (const int run : runs) {
        for (int i = 0; i < size; ++i) features.push_back(run * size + i);
    }
    return features;
}

}  // namespace quern
