#include "image/decode.h"

#include <unistd.h>

#include <optional>
#include <random>

#include "base/files.h"
#include "image/codecs.h"
#include "image/fixtures.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace quern::test {
namespace {

using namespace std::string_literals;

/// From a copy of exactly the right size, so that the sanitizer sees a read past the end.
Image decode(const std::string& file) {
    const std::vector<char> copy(file.begin(), file.end());
    return decode_image(std::as_bytes(std::span(copy)), "photo");
}

std::optional<Image> decode_or_refuse(const std::string& file) {
    try {
        return decode(file);
    } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::MatchesRegex("[ -~]*photo[ -~]+; [ -~]+"));
        return std::nullopt;
    }
}

TEST(Decode, MatchesPillowBitForBit) {
    for (const Json& expected : image_cases("decode")) {
        const Image image = read_image(image_fixture(expected["file"]));
        EXPECT_EQ(Json({image.width, image.height}), expected["size"]) << expected;
        EXPECT_EQ(digest(image.rgb), expected["digest"].get<uint32_t>()) << expected;
    }
}

TEST(Decode, GoesByContentAndIgnoresWhatFollowsTheImage) {
    const ScratchFolder folder;
    for (const std::string name : {"grey.jpg", "rgb-8.png", "lossy-rgb.webp"}) {
        const std::filesystem::path misnamed = folder.write("image.gif", read_file(image_fixture(name)) + "a video");
        EXPECT_EQ(read_image(misnamed).rgb, read_image(image_fixture(name)).rgb);
    }
}

TEST(Decode, ReadsAPipe) {
    int ends[2];
    ASSERT_EQ(::pipe(ends), 0);
    const FileDescriptor reader(ends[0]);
    write_all(FileDescriptor(ends[1]).get(), read_file(image_fixture("grey.jpg")), "the pipe");
    EXPECT_EQ(read_image(fmt::format("/dev/fd/{}", reader.get())).rgb, read_image(image_fixture("grey.jpg")).rgb);
}

TEST(Decode, RefusesWhatIsNoFileOrEmpty) {
    const ScratchFolder folder;
    EXPECT_ERROR(read_image(folder.path() / "absent.png"), "cannot open");
    EXPECT_ERROR(read_image(folder.path()), "not a regular file");
    EXPECT_ERROR(read_image(folder.write("empty.png", "")), "empty.png is empty");
}

TEST(Decode, NamesOtherFormats) {
    const std::pair<std::string, std::string> cases[] = {
        {"GIF89a", "a GIF image, which quern does not read; convert it"},
        {"BM\x36\x03\0\0\0\0\0\0\x36"s, "BMP"},
        {"II*\0\x08"s, "TIFF"},
        {"MM\0*\0"s, "TIFF"},
        {"\0\0\0\030ftypheic"s, "HEIC"},
        {"\0\0\0\040ftypavif"s, "AVIF"},
        {"%PDF-1.7", "PDF"},
        {"RIFF\x24\0\0\0WAVEfmt "s, "WAV audio, which quern does not read; give a"},
        {"ID3\x04", "MP3"},
        {"\xff\xfb\x90", "MP3"},
        {"fLaC", "FLAC"},
        {"OggS", "Ogg"},
        {"BMW makes cars", "not an image"},
    };
    for (const auto& known : cases) EXPECT_ERROR(decode(known.first), known.second);
}

TEST(Decode, RefusesCostlyFilesFromTheirHeaders) {
    for (const std::string name : {"huge.jpg", "huge.png", "huge.webp"}) {
        EXPECT_ERROR(read_image(image_fixture(name)), "is 20000 x 20000 pixels");
    }
    EXPECT_ERROR(read_image(image_fixture("long.png")), "is 2147483647 x 1 pixels");
    EXPECT_ERROR(allocate_image(1, kLongestSide + 1, "photo"), "scale it down");
    EXPECT_ERROR(read_image(image_fixture("many-scans.jpg")), "too many scans");
}

TEST(Decode, NeverMakesUpThePixelsOfATruncatedFile) {
    for (const std::string name : {"baseline-420.jpg", "progressive.jpg", "restarts.jpg", "late-exif.png",
                                   "rgb-8-interlaced.png", "lossy-rgba.webp", "animation.webp"}) {
        const std::string file = read_file(image_fixture(name));
        for (size_t size = 0; size < file.size(); ++size) {
            const std::optional<Image> image = decode_or_refuse(file.substr(0, size));
            EXPECT_TRUE(!image || image->rgb == decode(file).rgb) << name << " cut at " << size;
        }
    }
}

TEST(Decode, RefusesAJpegWithAHoleInIt) {
    std::string file = read_file(image_fixture("baseline-444.jpg"));
    EXPECT_ERROR(decode(file.erase(file.size() - 102, 100)), "premature end of data segment");
}

/// Makes a PNG file's checksums right again, so that damage gets past them.
void repair_checksums(std::string& png) {
    for (size_t at = 8; at + 12 <= png.size();) {
        size_t size = 0;
        for (const uint8_t byte : png.substr(at, 4)) size = size << 8 | byte;
        if (at + 12 + size > png.size()) return;
        uint32_t crc = ~0U;
        for (const uint8_t byte : png.substr(at + 4, 4 + size)) {
            crc ^= byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        }
        at += 8 + size;
        for (int shift = 24; shift >= 0; shift -= 8) png[at++] = static_cast<char>(~crc >> shift);
    }
}

TEST(Decode, SurvivesMutationsInSilence) {
    std::minstd_rand random(1);
    testing::internal::CaptureStderr();
    for (const Json& original : image_cases("decode")) {
        const std::string name = original["file"];
        const std::string intact = read_file(image_fixture(name));
        for (int round = 0; round < 200; ++round) {
            std::string file = intact;
            for (int edit = 0; edit <= round % 3; ++edit) file[random() % file.size()] = static_cast<char>(random());
            if (name.ends_with(".png")) repair_checksums(file);
            const std::optional<Image> image = decode_or_refuse(file);
            EXPECT_TRUE(!image || (image->width > 0 && image->rgb.size() == size_t{3} * image->width * image->height));
        }
    }
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace quern::test
