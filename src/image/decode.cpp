#include "image/decode.h"

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/mapping.h"
#include "image/codecs.h"

namespace quern {

namespace {

using namespace std::string_view_literals;

/// In a signature, `?` is any byte.
bool has_signature(std::span<const std::byte> bytes, std::string_view signature) {
    const auto agrees = [](char wanted, std::byte found) { return wanted == '?' || std::byte(wanted) == found; };
    return bytes.size() >= signature.size() && std::equal(signature.begin(), signature.end(), bytes.begin(), agrees);
}

/// Something that is likely to be offered as an image, known only so that the error can name it.
struct OtherFormat {
    std::string_view signature;
    std::string_view description;
    bool is_audio = false;
};

constexpr OtherFormat kOtherFormats[] = {
    {"GIF8?a", "a GIF image"},
    {"BM????\0\0\0\0"sv, "a BMP image"},
    {"II*\0"sv, "a TIFF image"},
    {"MM\0*"sv, "a TIFF image"},
    {"????ftypavi", "an AVIF image"},
    {"????ftyphe", "a HEIC image"},
    {"????ftypmif1", "a HEIC or AVIF image"},
    {"\xff\x0a", "a JPEG XL image"},
    {"????JXL ", "a JPEG XL image"},
    {"<svg", "an SVG drawing"},
    {"%PDF-", "a PDF document"},
    {"RIFF????WAVE", "WAV audio", true},
    {"ID3", "MP3 audio", true},
    {"\xff\xfb", "MP3 audio", true},
    {"\xff\xf3", "MP3 audio", true},
    {"fLaC", "FLAC audio", true},
    {"OggS", "Ogg audio", true},
    {"????ftypM4A", "M4A audio", true},
};

[[noreturn]] void refuse(std::span<const std::byte> bytes, const std::string& origin) {
    if (bytes.empty()) fail("{} is empty; give a JPEG, PNG or WebP image", origin);
    for (const OtherFormat& format : kOtherFormats) {
        if (!has_signature(bytes, format.signature)) continue;
        fail("{} is {}, which quern does not read; {}", origin, format.description,
             format.is_audio ? "give a JPEG, PNG or WebP image" : "convert it to JPEG, PNG or WebP");
    }
    fail("{} is not an image that quern knows; give a JPEG, PNG or WebP image", origin);
}

}  // namespace

Image decode_image(std::span<const std::byte> bytes, const std::string& origin) {
    const std::span file(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    if (has_signature(bytes, "\xff\xd8\xff")) return decode_jpeg(file, origin);
    if (has_signature(bytes, "\x89PNG")) return decode_png(file, origin);
    if (has_signature(bytes, "RIFF????WEBP")) return decode_webp(file, origin);
    refuse(bytes, origin);
}

Image read_image(const std::filesystem::path& path) {
    std::error_code reported_on_opening;
    if (std::filesystem::is_fifo(path, reported_on_opening)) {
        const std::string bytes = read_file(path);
        return decode_image(std::as_bytes(std::span(bytes)), path.string());
    }
    // Mapped, so that a huge file named by mistake is refused without being read.
    return decode_image(Mapping::of_file(path).bytes(), path.string());
}

}  // namespace quern
