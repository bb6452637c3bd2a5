#include "image/codecs.h"

#include <algorithm>

#include "base/error.h"

namespace quern {

Image allocate_image(uint32_t width, uint32_t height, const std::string& origin) {
    if (std::max(width, height) > kLongestSide || int64_t{width} * height > kMostPixels) {
        fail("{} is {} x {} pixels, and the limits are {} million in all and {} a side; scale it down", origin, width,
             height, kMostPixels / 1'000'000, kLongestSide);
    }
    return {static_cast<int>(width), static_cast<int>(height), std::vector<uint8_t>(size_t{3} * width * height)};
}

void composite_over_white(const uint8_t* rgba, Image& image) {
    for (size_t at = 0; at < image.rgb.size(); at += 3, rgba += 4) {
        for (int c = 0; c < 3; ++c) image.rgb[at + c] = 255 - multiply_levels(255 - rgba[c], rgba[3]);
    }
}

void fail_damaged(const std::string& origin, std::string_view format, std::string_view detail) {
    fail("cannot decode {} as {}: {}; fetch it again, or save it anew from an image editor", origin, format, detail);
}

}  // namespace quern
