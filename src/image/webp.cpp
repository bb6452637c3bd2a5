#include <webp/demux.h>

#include <memory>

#include "image/codecs.h"
#include "image/orientation.h"

namespace quern {

namespace {

/// Points into the file.
std::span<const uint8_t> find_exif(const WebPDemuxer* chunks) {
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &found) == 0) return {};
    const std::span exif(found.chunk.bytes, found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return exif;
}

/// To libwebp's animation decoder, a still image is an animation of one frame.
void draw_first_frame(const WebPData& data, Image& image, const std::string& origin) {
    const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(WebPAnimDecoderNew(&data, nullptr),
                                                                                    WebPAnimDecoderDelete);
    uint8_t* rgba = nullptr;
    int timestamp = 0;
    if (!frames || WebPAnimDecoderGetNext(frames.get(), &rgba, &timestamp) == 0) {
        fail_damaged(origin, "WebP", "its pixels are corrupt");
    }
    composite_over_white(rgba, image);
}

}  // namespace

Image decode_webp(std::span<const uint8_t> file, const std::string& origin) {
    const WebPData data{file.data(), file.size()};
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
    if (!chunks) fail_damaged(origin, "WebP", "the file ends early or is corrupt");
    Image image = allocate_image(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                                 WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT), origin);
    draw_first_frame(data, image, origin);
    return turn_upright(std::move(image), find_exif(chunks.get()));
}

}  // namespace quern
