// The commands. Results go to standard output and all else to standard error. A failure is an Error.
#pragma once

#include "cli/arguments.h"

namespace quern::cli {

/// Adds a command's flags, and returns the command. That shares ownership of the targets that are not in `arguments`,
/// and must read the `Arguments` that it is called with, not these.
using DeclareCommand = Command (*)(Flags& flags, Arguments& arguments);

Command declare_run(Flags& flags, Arguments& arguments);
Command declare_serve(Flags& flags, Arguments& arguments);
Command declare_embed(Flags& flags, Arguments& arguments);
Command declare_pull(Flags& flags, Arguments& arguments);
Command declare_list(Flags& flags, Arguments& arguments);
Command declare_show(Flags& flags, Arguments& arguments);
Command declare_remove(Flags& flags, Arguments& arguments);
Command declare_bench(Flags& flags, Arguments& arguments);
Command declare_perplexity(Flags& flags, Arguments& arguments);
Command declare_imatrix(Flags& flags, Arguments& arguments);
Command declare_quantize(Flags& flags, Arguments& arguments);
Command declare_logits(Flags& flags, Arguments& arguments);
Command declare_tokenize(Flags& flags, Arguments& arguments);
Command declare_template(Flags& flags, Arguments& arguments);

}  // namespace quern::cli
