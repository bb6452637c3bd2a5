#include "base/finite.h"
#include "capi/handles.h"
#include "image/decode.h"

namespace quern::capi {

namespace {

quern_error* make_image(const quern_model* model, bool is_state, quern_image** image,
                        const std::function<Patches(const Vision&, const EnginePlan&)>& make) {
    return guarded([&] {
        quern_image*& result = required(image, "image");
        const std::shared_ptr<LoadedModel>& loaded = required(model, "model").loaded;
        const EnginePlan& plan = loaded->source->plan;
        const Vision& vision = plan.senses().require_vision();
        if (is_state != loaded->takes_image_state)
            refuse("the model takes {}; load it {} takes_image_state", is_state ? "pictures" : "only an image's state",
                   is_state ? "with" : "without");
        result = new quern_image{loaded, std::make_shared<const Patches>(make(vision, plan))};
    });
}

}  // namespace

std::vector<SharedPatches> read_images(const quern_image* const* images, size_t count, const LoadedModel& model) {
    std::vector<SharedPatches> patches;
    for (const quern_image* image : array_of(images, count, "images")) {
        if (required(image, "images").owner.lock().get() != &model)
            refuse("an image was made with another model; make it again with this one");
        patches.push_back(image->patches);
    }
    return patches;
}

extern "C" {

QUERN_API quern_error* quern_image_decode(const quern_model* model, const void* bytes, size_t size,
                                          quern_image** image) {
    return make_image(model, false, image, [&](const Vision& vision, const EnginePlan& /*plan*/) {
        return vision.prepare(decode_image(array_of(static_cast<const std::byte*>(bytes), size, "bytes"), "the image"));
    });
}

QUERN_API quern_error* quern_image_from_pixels(const quern_model* model, const uint8_t* rgb, int32_t width,
                                               int32_t height, quern_image** image) {
    return make_image(model, false, image, [&](const Vision& vision, const EnginePlan& /*plan*/) {
        const int64_t pixels = int64_t{width} * height;
        if (std::min(width, height) < 1 || std::max(width, height) > kLongestSide || pixels > kMostPixels)
            refuse("the image is {} by {}; give one of 1 to {} pixels", width, height, kMostPixels);
        const std::span<const uint8_t> bytes = array_of(rgb, 3 * pixels, "rgb");
        return vision.prepare({width, height, {bytes.begin(), bytes.end()}});
    });
}

QUERN_API quern_error* quern_image_from_state(const quern_model* model, const float* state, int32_t rows,
                                              quern_image** image) {
    return make_image(model, true, image, [&](const Vision& vision, const EnginePlan& plan) {
        if (rows < 1 || rows > vision.patches) refuse("'rows' is {}; give from 1 to {}", rows, vision.patches);
        const std::span<const float> values =
            array_of(state, static_cast<size_t>(rows) * plan.embedding_width(), "state");
        if (!all_finite(values)) refuse("'state' holds NaN or infinity; give ordinary numbers");
        return Patches{rows, rows, {values.begin(), values.end()}, {}};
    });
}

QUERN_API void quern_image_free(quern_image* image) { delete image; }

}  // extern "C"

}  // namespace quern::capi
