#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/pre_tokenizer.h"

namespace quern::tokenizer {

/// What a GGUF file leaves unsaid about a byte-level tokenizer, beyond its name in `tokenizer.ggml.pre`.
struct Preset {
    PreTokenizer pre_tokenizer;
    bool nfc = false;
    bool whole_words_first = false;
    bool adds_bos = false;  ///< Unless the file says.
};

/// One name for each preset.
std::vector<std::string_view> preset_names();

/// `origin` names the file in the error for an unknown name.
Preset find_preset(std::string_view name, std::string_view origin);

}  // namespace quern::tokenizer
