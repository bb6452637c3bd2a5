// The decoders behind `decode_image`, and the steps that they share.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "image/image.h"

namespace quern {

Image decode_jpeg(std::span<const uint8_t> file, const std::string& origin);
Image decode_png(std::span<const uint8_t> file, const std::string& origin);
Image decode_webp(std::span<const uint8_t> file, const std::string& origin);

/// A black image of the size that a header claims. Decoders call it before their library allocates for that size.
Image allocate_image(uint32_t width, uint32_t height, const std::string& origin);

/// Fills `image` from 4 bytes a pixel, whose alpha is not premultiplied.
void composite_over_white(const uint8_t* rgba, Image& image);

[[noreturn]] void fail_damaged(const std::string& origin, std::string_view format, std::string_view detail);

/// a * b / 255, to the nearest.
constexpr uint8_t multiply_levels(int a, int b) { return (a * b + 127) / 255; }

}  // namespace quern
