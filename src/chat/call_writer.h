#pragma once

#include <string>

#include "chat/reply_formats.h"

namespace quern {

/// `calls` is a list of {id, function: {name, arguments}}, whose arguments are objects.
std::string write_calls(const CallFormat& format, const Json& calls);
/// With a space after each comma and colon, as templates write it.
std::string spaced_json(const Json& value);

}  // namespace quern
