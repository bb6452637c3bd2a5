// The files that a command reads.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/digest.h"
#include "cli/arguments.h"

namespace quern::cli {

/// Refuses an output that would replace something that the command reads: a file of the model at `model`, one that
/// `arguments` names, or one of the `others`. An empty path stands for none.
void require_not_an_input(const std::string& output, const Arguments& arguments, const std::filesystem::path& model,
                          std::vector<std::filesystem::path> others = {});

/// Of a model's digest as it is stored, and of all that the command line changes in it.
Digest content_of(Digest stored, const Arguments& arguments);

}  // namespace quern::cli
