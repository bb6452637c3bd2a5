#pragma once

#include <cstdint>
#include <vector>

namespace quern {

struct Image {
    int width = 0;
    int height = 0;
    std::vector<uint8_t> rgb;  // row by row, 3 bytes a pixel
};

/// Admits a 108-megapixel photograph. A small file can claim any size, so these bound what it may cost.
constexpr int64_t kMostPixels = int64_t{1} << 27;
constexpr int kLongestSide = 1'000'000;

}  // namespace quern
