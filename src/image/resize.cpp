#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace quern {

namespace {

constexpr int kFractionBits = 22;

/// The run of source pixels that make one output pixel, along one axis.
struct Taps {
    int first = 0;
    std::vector<uint32_t> weights;  // fixed point, adding up to about 1
};

/// Pixel i covers [i, i + 1). The order of operations decides roundings, and so must stay Pillow's.
Taps find_taps(int output, int from, int to) {
    const double scale = static_cast<double>(from) / to;
    const double radius = std::max(scale, 1.0);
    const double centre = (output + 0.5) * scale;
    Taps taps{.first = std::max<int>(std::lround(centre - radius), 0), .weights = {}};
    const int end = std::min<int>(std::lround(centre + radius), from);

    std::vector<double> heights;
    for (int i = taps.first; i < end; ++i) {
        heights.push_back(std::max(1 - std::abs((i - centre + 0.5) * (1 / radius)), 0.0));
    }
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    for (const double height : heights) taps.weights.push_back(std::lround(height / total * (1 << kFractionBits)));
    return taps;
}

/// Takes bytes of shape [outer, from, inner] to [outer, to, inner].
std::vector<uint8_t> resize_axis(const std::vector<uint8_t>& source, int from, int to, size_t inner) {
    if (from == to) return source;
    std::vector<Taps> all_taps(to);
    for (int i = 0; i < to; ++i) all_taps[i] = find_taps(i, from, to);

    std::vector<uint8_t> result(source.size() / from * to);
    uint8_t* out = result.data();
    for (size_t start = 0; start < source.size(); start += from * inner) {
        for (const Taps& taps : all_taps) {
            const uint8_t* run = &source[start + taps.first * inner];
            for (size_t i = 0; i < inner; ++i) {
                uint32_t sum = 1 << (kFractionBits - 1);
                for (size_t tap = 0; tap < taps.weights.size(); ++tap) sum += taps.weights[tap] * run[tap * inner + i];
                *out++ = std::min(sum >> kFractionBits, 255U);
            }
        }
    }
    return result;
}

Image with_width(const Image& image, int width) {
    return {width, image.height, resize_axis(image.rgb, image.width, width, 3)};
}

Image with_height(const Image& image, int height) {
    return {image.width, height, resize_axis(image.rgb, image.height, height, size_t{3} * image.width)};
}

}  // namespace

Image resize_bilinear(const Image& image, int width, int height) {
    QUERN_ASSERT(image.width > 0 && image.height > 0 && image.rgb.size() == size_t{3} * image.width * image.height);
    QUERN_ASSERT(width > 0 && height > 0);
    // Each pass rounds to 8 bits, so their order shows in the result. This is Pillow's rule for it.
    const bool is_height_first = image.height - height > std::max(2 * (image.width - width), 0);
    return is_height_first ? with_width(with_height(image, height), width)
                           : with_height(with_width(image, width), height);
}

}  // namespace quern
