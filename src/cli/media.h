// Images on the command line and in a chat.
#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"

namespace quern::cli {

/// Opens MODEL, with the vision tower that --mmproj names or that the Ollama store keeps beside it.
Checkpoint open_as_stored(const Arguments& arguments);
/// The same, quantized if --quant says so.
Checkpoint open_with_projector(const Arguments& arguments);

SharedPatches read_patches(const std::string& image_file, const Senses& senses);
/// The images of --image. Refuses --audio.
std::vector<SharedPatches> read_media(const Arguments& arguments, const Senses& senses);

/// The file that some typed text names. A terminal quotes or escapes a dropped file's name, and ~ is the home folder.
std::string typed_path(std::string text);

}  // namespace quern::cli
