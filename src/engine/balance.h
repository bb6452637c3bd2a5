#pragma once

#include <functional>
#include <span>
#include <vector>

namespace quern {

/// Adjacent layers for each of several GPUs or ranks, in order.
struct Deal {
    std::vector<int> counts;
    double fullness = 0;  ///< The largest share of a GPU's room that is taken.
};

/// Makes the fullest GPU as empty as it can be. Each starts with the bytes in `taken`, and needs `overhead` more if it
/// has anything at all.
Deal balance(std::span<const double> layer_bytes, std::span<const double> rooms, std::span<const double> taken,
             double overhead);

/// Makes an amount as large as `fits` allows, which reads it. It never lowers it. True if it reaches `most`.
bool raise_while(int& amount, int most, const std::function<bool()>& fits);

}  // namespace quern
