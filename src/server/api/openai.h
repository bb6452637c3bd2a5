// What other APIs borrow from OpenAI's.
#pragma once

#include "server/chat.h"
#include "server/http_error.h"

namespace quern::server {

Json openai_error(const HttpError& error);

/// The messages of a request to chat/completions, with its options for the template.
Chat read_openai_chat(const ServedModel& model, const Field& body);

}  // namespace quern::server
