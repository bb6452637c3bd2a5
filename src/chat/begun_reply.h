#pragma once

#include "base/marked_text.h"

namespace quern {

/// A prompt that awaits a reply, and then the start of one that the model is to continue.
inline MarkedText with_begun_reply(MarkedText prompt, const std::string& text) {
    if (!text.empty()) prompt.from_input.push_back({prompt.text.size(), prompt.text.size() + text.size()});
    prompt.text += text;
    return prompt;
}

}  // namespace quern
