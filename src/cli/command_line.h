#pragma once

#include <variant>

#include "cli/arguments.h"

namespace quern::cli {

/// The arguments, or the exit status if there is nothing to run: 0 after help, 2 for wrong usage.
std::variant<Arguments, int> parse_command_line(int argc, char** argv);

}  // namespace quern::cli
