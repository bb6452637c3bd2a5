#pragma once

#include "chat/template_traits.h"

namespace quern {

/// The same conversation, in a form that the template takes and shows whole. `instructions`, if there are any, join the
/// system message.
Json adapt_messages(const Json& given, const TemplateTraits& traits, const std::string& instructions);

}  // namespace quern
