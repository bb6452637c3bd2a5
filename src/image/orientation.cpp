#include "image/orientation.h"

#include <algorithm>
#include <string_view>

namespace quern {

namespace {

constexpr std::string_view kExifLabel{"Exif\0\0", 6};

/// EXIF's orientation, or 0 if there is none.
uint32_t find_orientation(std::span<const uint8_t> tiff) {
    constexpr uint32_t kOrientationTag = 0x112;
    constexpr uint32_t kLongType = 4;
    constexpr int kEntrySize = 12;  // tag (2), type (2), count (4), value (4)

    // Past the end is 0.
    const auto number = [&](uint64_t at, int size) {
        uint32_t value = 0;
        if (at + size > tiff.size()) return value;
        const bool is_big_endian = tiff[0] == 'M';
        for (int i = 0; i < size; ++i) value = value << 8 | tiff[at + (is_big_endian ? i : size - 1 - i)];
        return value;
    };
    if (number(2, 2) != 42) return 0;
    const uint64_t directory = number(4, 4);
    for (uint32_t i = 0; i < number(directory, 2); ++i) {
        const uint64_t entry = directory + 2 + i * kEntrySize;
        if (number(entry, 2) == kOrientationTag) return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    }
    return 0;
}

}  // namespace

bool has_exif_label(std::span<const uint8_t> bytes) {
    return bytes.size() >= kExifLabel.size() && std::equal(kExifLabel.begin(), kExifLabel.end(), bytes.begin());
}

Image turn_upright(Image stored, std::span<const uint8_t> exif) {
    const uint32_t orientation = find_orientation(has_exif_label(exif) ? exif.subspan(kExifLabel.size()) : exif);
    if (orientation < 2 || orientation > 8) return stored;

    // Every orientation is a transposition or none, followed by mirrorings.
    const bool transposes = orientation >= 5;
    const bool mirrors_x = orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
    const bool mirrors_y = orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;

    Image upright{transposes ? stored.height : stored.width, transposes ? stored.width : stored.height,
                  std::vector<uint8_t>(stored.rgb.size())};
    uint8_t* out = upright.rgb.data();
    for (int y = 0; y < upright.height; ++y) {
        for (int x = 0; x < upright.width; ++x) {
            size_t column = mirrors_x ? upright.width - 1 - x : x;
            size_t row = mirrors_y ? upright.height - 1 - y : y;
            if (transposes) std::swap(column, row);
            out = std::copy_n(&stored.rgb[3 * (row * stored.width + column)], 3, out);
        }
    }
    return upright;
}

}  // namespace quern
