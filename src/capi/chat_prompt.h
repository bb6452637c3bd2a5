#pragma once

#include "capi/handles.h"

namespace quern::capi {

/// A conversation, through the model's template.
struct ChatPrompt {
    ChatPrompt(const LoadedModel& model, const quern_message* given, size_t count, int32_t reasoning_choice);

    ReasoningWishes reasoning;
    MarkedText up_to_reply;
    std::string begun;  ///< The last message, if that is the assistant's.
    Input input;        ///< Both of those.
};

}  // namespace quern::capi
