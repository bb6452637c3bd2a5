// Python's two ways of filling in a pattern, and `strftime`.
#pragma once

#include <chrono>

#include "jinja/arguments.h"
#include "jinja/value.h"

namespace quern::jinja {

/// `pattern % values`
Text format_with_percent(const Text& pattern, const Value& values);
/// `pattern.format(...)`
Text format_with_braces(const Text& pattern, const Arguments& arguments);
/// In the local time zone.
Text format_time(const Text& pattern, std::chrono::system_clock::time_point time);

}  // namespace quern::jinja
