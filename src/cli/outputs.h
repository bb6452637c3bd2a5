#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/arguments.h"

namespace quern::cli {

/// The path itself, with every part of a split file or what is read of a folder, in order.
std::vector<std::filesystem::path> files_of(const std::filesystem::path& input);

/// Refuses an output that would replace something that the command reads: a file of the model at `model`, one that
/// `arguments` names, or one of the `others`. An empty path stands for none.
void require_not_an_input(const std::string& output, const Arguments& arguments, const std::filesystem::path& model,
                          std::vector<std::filesystem::path> others = {});

}  // namespace quern::cli
