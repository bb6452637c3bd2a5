#pragma once

#include "image/image.h"

namespace quern {

/// A triangle filter, widened when shrinking so that every pixel counts. Bit for bit Pillow 13's BILINEAR.
Image resize_bilinear(const Image& image, int width, int height);

}  // namespace quern
