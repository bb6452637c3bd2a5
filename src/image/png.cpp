#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "image/codecs.h"
#include "image/orientation.h"

namespace quern {

namespace {

constexpr png_byte kExifChunk[] = "eXIf";

class PngReader {
public:
    PngReader(std::span<const uint8_t> file, const std::string& origin)
        : unread_(file),
          origin_(origin),
          png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
          info_(png_create_info_struct(png_)) {}
    PngReader(const PngReader&) = delete;
    PngReader& operator=(const PngReader&) = delete;
    ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

    Image read() {
        if (info_ == nullptr) throw std::bad_alloc();
        guarded([&] {
            png_set_read_fn(png_, this, on_read);
            png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // ours give the better message
            // Text and colour profiles are compressed, so they could cost far more than their size. Skip them.
            png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
            png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kExifChunk, 1);
            png_read_info(png_, info_);
        });
        Image image = allocate_image(png_get_image_width(png_, info_), png_get_image_height(png_, info_), origin_);
        composite_over_white(read_rgba(image.width, image.height).data(), image);
        return turn_upright(std::move(image), exif());
    }

private:
    /// libpng leaves a failed call by longjmp, so `calls` and the callbacks may hold nothing that has a destructor.
    template <class Calls>
    void guarded(Calls calls) {
        if (setjmp(png_jmpbuf(png_)) != 0) fail_damaged(origin_, "PNG", message_);
        calls();
    }

    std::vector<uint8_t> read_rgba(size_t width, size_t height) {
        std::vector<uint8_t> rgba(4 * width * height);
        guarded([&] {
            png_set_expand(png_);  // palettes, fewer than 8 bits, and tRNS
            png_set_strip_16(png_);
            png_set_gray_to_rgb(png_);
            png_set_add_alpha(png_, 255, PNG_FILLER_AFTER);
            const int passes = png_set_interlace_handling(png_);
            png_read_update_info(png_, info_);
            QUERN_ASSERT(png_get_rowbytes(png_, info_) == 4 * width);
            for (int pass = 0; pass < passes; ++pass) {
                for (size_t y = 0; y < height; ++y) png_read_row(png_, &rgba[4 * width * y], nullptr);
            }
            png_read_end(png_, info_);  // EXIF may follow the pixels
        });
        return rgba;
    }

    std::span<const uint8_t> exif() const {
        png_unknown_chunk* kept = nullptr;
        if (png_get_unknown_chunks(png_, info_, &kept) == 0) return {};
        return {kept->data, kept->size};
    }

    static void on_read(png_struct* png, png_byte* out, size_t count) {
        std::span<const uint8_t>& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
        if (count > unread.size()) png_error(png, "the file ends early");
        std::copy_n(unread.begin(), count, out);
        unread = unread.subspan(count);
    }

    static void on_error(png_struct* png, const char* message) {
        auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
        std::snprintf(kept, sizeof kept, "%s", message);
        png_longjmp(png, 1);
    }

    static void on_warning(png_struct*, const char*) {}

    std::span<const uint8_t> unread_;
    const std::string& origin_;
    char message_[128] = {};
    png_struct* png_;
    png_info* info_;
};

}  // namespace

Image decode_png(std::span<const uint8_t> file, const std::string& origin) { return PngReader(file, origin).read(); }

}  // namespace quern
