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

/// What a model takes besides the tokens of its sequence.
struct Senses {
    /// The token that stands for something that a tower reads.
    std::optional<Token> tower_token() const { return vision ? vision->token : source; }
    const Vision& require_vision() const {
        if (!vision) fail("this model cannot take images: {}", why_no_images);
        return *vision;
    }
    [[noreturn]] void refuse_audio() const { fail("this model cannot take audio: {}", why_no_audio); }

    std::optional<Vision> vision{};
    /// For an encoder and decoder. The encoder is a tower that reads the prompt, and the decoder's sequence starts with
    /// this token, which stands for that.
    std::optional<Token> source{};
    // Each continues "this model cannot take ...: ", and ends in a remedy.
    std::string why_no_images = "it has no vision tower; use a vision model, such as Llama 3.2 Vision";
    std::string why_no_audio = "it has no audio encoder; give it a transcript";
};

}  // namespace quern
