// A command on several ranks. All have the same command line. Rank 0 carries it out, and the others serve that.
#pragma once

#include "cli/arguments.h"

namespace quern::cli {

/// Runs the command, with the other ranks if --split is given and a launcher has started any.
void run_on_ranks(Arguments arguments);

}  // namespace quern::cli
