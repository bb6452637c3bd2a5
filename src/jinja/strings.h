// Python's string operations, keeping each byte's source. A negative `limit` means none.
#pragma once

#include <cstdint>

#include "jinja/value.h"

namespace quern::jinja {

enum class Side { Left, Right, Both };
enum class Case { Lower, Upper, Capitalized, Title, Swapped };

/// Without `characters`, strips white space.
Text strip(const Text& text, Side side, const Text* characters);
/// Without a `separator`, splits at runs of white space. `side` is the end that `limit` counts from.
List split(const Text& text, const Text* separator, int64_t limit, Side side);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);
Text change_case(const Text& text, Case wanted);
/// Whether there are cased characters, and `in_case` holds for them all.
bool all_cased_are(const Text& text, bool (*in_case)(int32_t));
Text repeat(const Text& text, int64_t count);
/// Adds `fill` on the given side until the text is `width` code points long.
Text pad(const Text& text, int64_t width, Side side, const Text& fill);
/// Markup is returned as it is.
Text escape_html(const Text& text);

}  // namespace quern::jinja
