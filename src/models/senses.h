#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/token.h"
#include "graph/patches.h"
#include "image/image.h"

namespace quern {

/// How a model takes images.
struct Vision {
    Token token = 0;  ///< Stands for one image in a prompt.
    int patches = 0;  ///< The most rows that `prepare` gives.
    std::function<Patches(const Image&)> prepare;
};

/// What a model takes besides text.
struct Senses {
    const Vision& require_vision() const {
        if (!vision) fail("this model cannot take images: {}", why_no_images);
        return *vision;
    }
    [[noreturn]] void refuse_audio() const { fail("this model cannot take audio: {}", why_no_audio); }

    std::optional<Vision> vision{};
    // Each continues "this model cannot take ...: ", and ends in a remedy.
    std::string why_no_images = "it has no vision tower; use a vision model, such as Llama 3.2 Vision";
    std::string why_no_audio = "it has no audio encoder; give it a transcript";
};

}  // namespace quern
