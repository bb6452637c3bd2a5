#pragma once

#include <string_view>

#include "grammar/rules.h"

namespace quern::grammar {

/// Returns the symbol of its rule `root`.
SymbolId add_gbnf(Rules& rules, std::string_view source);

}  // namespace quern::grammar
