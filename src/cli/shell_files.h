// Completions and the man page. They are made from the declared flags, so they cannot fall behind them.
#pragma once

#include <span>

#include "cli/flags.h"

namespace quern::cli {

/// For bash, zsh or fish.
std::string completion_for(const std::string& shell, std::span<const CommandSummary> commands);

std::string man_page(std::span<const CommandSummary> commands);

}  // namespace quern::cli
