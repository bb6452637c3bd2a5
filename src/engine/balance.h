#pragma once

#include <span>
#include <vector>

namespace quern {

/// Adjacent layers for each of several GPUs, in order.
struct Deal {
    std::vector<int> counts;
    double fullness = 0;  ///< The largest share of a GPU's room that is taken.
};

/// Makes the fullest GPU as empty as it can be. Each starts with the bytes in `taken`, and needs `overhead` more if it
/// has anything at all.
Deal balance(std::span<const double> layer_bytes, std::span<const double> rooms, std::span<const double> taken,
             double overhead);

/// Gives each GPU a number of layers in proportion to its share.
std::vector<int> deal_in_proportion(int layers, std::span<const double> shares);

}  // namespace quern
