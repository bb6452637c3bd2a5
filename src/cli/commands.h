// The commands. Results go to standard output and all else to standard error. A failure is an Error.
#pragma once

#include "cli/arguments.h"

namespace quern::cli {

void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void logits_command(const Arguments& arguments);
void tokenize_command(const Arguments& arguments);
void template_command(const Arguments& arguments);
void pull_command(const Arguments& arguments);
void list_command(const Arguments& arguments);
void show_command(const Arguments& arguments);
void remove_command(const Arguments& arguments);

/// Adds a tool's flags, and returns the command. That shares ownership of the targets that are not in `arguments`,
/// and must read the `Arguments` that it is called with, not these.
using DeclareTool = Command (*)(Flags& flags, Arguments& arguments);

Command declare_embed(Flags& flags, Arguments& arguments);
Command declare_imatrix(Flags& flags, Arguments& arguments);
Command declare_perplexity(Flags& flags, Arguments& arguments);
Command declare_quantize(Flags& flags, Arguments& arguments);
/// Declares its own MODELs.
Command declare_serve(Flags& flags, Arguments& arguments);

}  // namespace quern::cli
