// Images on the command line and in a chat.
#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"

namespace quern::cli {

SharedPatches read_patches(const std::string& image_file, const Senses& senses);
/// The images of --image. Refuses --audio.
std::vector<SharedPatches> read_media(const Arguments& arguments, const Senses& senses);

/// The file that some typed text names. A terminal quotes or escapes a dropped file's name, and ~ is the home folder.
std::string typed_path(std::string text);

}  // namespace quern::cli
