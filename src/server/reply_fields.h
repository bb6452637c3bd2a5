// What the APIs can ask of a reply: tools, a form, and reasoning. They spell these nearly alike.
#pragma once

#include "chat/chat_format.h"
#include "server/field.h"

namespace quern::server {

/// `tools`, `tool_choice` and `parallel_tool_calls`. `is_strict` is for tools that do not say.
ToolUse read_tool_use(const Field& body, bool is_strict);

/// Adds what one field asks for, if anything, and refuses a second form.
void read_schema(const Field& schema, std::optional<AnswerForm>& form);
/// The same for {"type": "json_schema", ...} and its like.
void read_response_format(const Field& format, std::optional<AnswerForm>& form);
/// Those two, and `grammar` and `regex`.
void read_forms(const Field& options, std::optional<AnswerForm>& form);

/// Changes what the body speaks of.
void read_reasoning(const Field& body, ReasoningWishes& wishes);

/// Past arguments, given as an object or as its text.
Json read_arguments(const Field& arguments);

}  // namespace quern::server
