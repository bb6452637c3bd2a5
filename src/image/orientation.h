// Cameras store pixels as the sensor lay, and record in EXIF how to turn them.
#pragma once

#include <cstdint>
#include <span>

#include "image/image.h"

namespace quern {

/// Whether `bytes` starts with the label that marks EXIF in a JPEG file. Some writers add it in other formats too.
bool has_exif_label(std::span<const uint8_t> bytes);

/// `exif` is a TIFF structure, with or without the label. If it is empty or damaged, the image stays as stored.
Image turn_upright(Image stored, std::span<const uint8_t> exif);

}  // namespace quern
