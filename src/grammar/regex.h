// Regular expressions, as far as ECMAScript and Python write them alike.
#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace quern::grammar {

/// The two differ on `\w`, `\d`, `\s`, `.` and `$`, and the reader of the output may use either.
enum class Dialects { Both, Either };

/// The texts that match as a whole, in both dialects.
Automaton regex_matching(std::string_view pattern, Budget& budget);
/// The texts in which a search finds a match.
Automaton regex_searching(std::string_view pattern, Dialects dialects, Budget& budget);

}  // namespace quern::grammar
