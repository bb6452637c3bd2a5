#pragma once

#include <string_view>

#include "jinja/render_limits.h"
#include "jinja/syntax.h"

namespace quern::jinja {

/// Errors start with the line number.
Statements parse(std::string_view source, const Limits& limits);

}  // namespace quern::jinja
