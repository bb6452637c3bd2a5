#pragma once

#include "chat/chat_template.h"
#include "chat/reply_formats.h"

namespace quern {

/// What a template does with tools and with unusual conversations, found by rendering a few.
struct TemplateTraits {
    static TemplateTraits of(const ChatTemplate& chat_template);

    const ReasoningFormat* reasoning = nullptr;
    const CallFormat* calls = nullptr;  ///< The generic one, if it has none that is known.

    bool shows_tools = false;
    bool shows_calls = false;
    bool shows_results = false;
    bool wants_arguments_as_text = false;
    bool wants_defaults_as_text = false;  ///< Beside `enum` or `oneOf`.
    bool wants_short_ids = false;         ///< Nine letters and digits.
    bool takes_several_calls = false;
    bool takes_text_and_reasoning_with_calls = true;

    bool takes_system = true;
    bool keeps_system_after_results = true;
    bool takes_later_system = true;
    bool takes_repeated_roles = true;
};

/// The variables that give a template its tools.
Json tool_variables(const ChatTemplate& chat_template, const Json& tools);

}  // namespace quern
