#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "image/image.h"

namespace quern {

/// A JPEG, PNG or WebP file, told apart by content, as a viewer would show it on a white page. `origin` stands for the
/// bytes in errors.
Image decode_image(std::span<const std::byte> bytes, const std::string& origin);

/// Reads a file or a pipe.
Image read_image(const std::filesystem::path& path);

}  // namespace quern
