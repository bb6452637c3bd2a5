#include <csetjmp>
#include <cstdio>

// This needs FILE from above.
#include <jpeglib.h>

// This numbers its messages by settings from above.
#include <jerror.h>

#include "image/codecs.h"
#include "image/orientation.h"

namespace quern {

namespace {

/// Each scan of a progressive file may take a few bytes and still visit every pixel. Encoders write about ten.
constexpr int kMostScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

class JpegReader {
public:
    explicit JpegReader(const std::string& origin) : origin_(origin) {
        jpeg_.err = jpeg_std_error(&errors_);
        jpeg_.client_data = this;
        errors_.error_exit = on_error;
        errors_.emit_message = on_message;
        progress_.progress_monitor = on_progress;
    }
    JpegReader(const JpegReader&) = delete;
    JpegReader& operator=(const JpegReader&) = delete;
    ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

    Image read(std::span<const uint8_t> file) {
        guarded([&] {
            jpeg_create_decompress(&jpeg_);
            jpeg_.progress = &progress_;
            jpeg_mem_src(&jpeg_, file.data(), file.size());
            jpeg_save_markers(&jpeg_, kExifMarker, 0xffff);
            jpeg_read_header(&jpeg_, TRUE);
        });
        Image image = allocate_image(jpeg_.image_width, jpeg_.image_height, origin_);
        const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;  // also for YCCK, which libjpeg converts
        if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
        guarded([&] { jpeg_start_decompress(&jpeg_); });

        std::vector<uint8_t> cmyk(is_cmyk ? 4 * image.width : 0);
        for (int y = 0; y < image.height; ++y) {
            uint8_t* rgb = &image.rgb[size_t{3} * y * image.width];
            uint8_t* row = is_cmyk ? cmyk.data() : rgb;
            guarded([&] { jpeg_read_scanlines(&jpeg_, &row, 1); });
            // Inks are taken to be stored as Adobe stores them, with 255 for none.
            for (size_t at = 0; at < cmyk.size(); at += 4) {
                for (int c = 0; c < 3; ++c) *rgb++ = multiply_levels(cmyk[at + c], cmyk[at + 3]);
            }
        }
        return turn_upright(std::move(image), exif());
    }

private:
    /// libjpeg leaves a failed call by longjmp, so `calls` and the callbacks may hold nothing that has a destructor.
    template <class Calls>
    void guarded(Calls calls) {
        if (setjmp(escape_) != 0) {
            if (jpeg_.input_scan_number > kMostScans) fail_damaged(origin_, "JPEG", "it has too many scans");
            char message[JMSG_LENGTH_MAX];
            errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message);
            fail_damaged(origin_, "JPEG", message);
        }
        calls();
    }

    std::span<const uint8_t> exif() const {
        for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
            const std::span<const uint8_t> bytes(marker->data, marker->data_length);
            if (has_exif_label(bytes)) return bytes;
        }
        return {};
    }

    static JpegReader& owner(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

    static void on_error(j_common_ptr jpeg) { std::longjmp(owner(jpeg).escape_, 1); }

    /// After most warnings libjpeg makes up pixels, which a model would then describe. These four cost none.
    static void on_message(j_common_ptr jpeg, int level) {
        const int code = jpeg->err->msg_code;
        const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                                 code == JWRN_NOT_SEQUENTIAL;
        if (level < 0 && !is_harmless) on_error(jpeg);
    }

    static void on_progress(j_common_ptr jpeg) {
        if (owner(jpeg).jpeg_.input_scan_number > kMostScans) on_error(jpeg);
    }

    const std::string& origin_;
    jpeg_decompress_struct jpeg_{};
    jpeg_error_mgr errors_{};
    jpeg_progress_mgr progress_{};
    std::jmp_buf escape_{};
};

}  // namespace

Image decode_jpeg(std::span<const uint8_t> file, const std::string& origin) { return JpegReader(origin).read(file); }

}  // namespace quern
