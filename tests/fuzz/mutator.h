#pragma once

#include <random>
#include <span>
#include <string>

namespace quern::fuzz {

/// Makes one or a few changes: to bytes, to names, to binary or written numbers, or to whole JSON values and members,
/// some of which it takes from `donors`. The result depends on the generator alone, not on the standard library.
std::string mutate(std::string input, std::span<const std::string> donors, std::mt19937& random);

}  // namespace quern::fuzz
