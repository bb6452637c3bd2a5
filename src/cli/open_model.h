#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "cli/arguments.h"

namespace quern::cli {

/// Opens the MODEL of a command line, downloading it first if need be.
Checkpoint open_model(const std::string& model);
/// The same without the weights, which are not downloaded if they are separate files.
Checkpoint open_model_settings(const std::string& model);
/// Opens MODEL, with the vision tower that --mmproj names or that the Ollama store keeps beside it.
Checkpoint open_as_stored(const Arguments& arguments);
/// The same, quantized if --quant says so.
Checkpoint open_as_run(const Arguments& arguments);

/// The settings, with random weights of `type`. A path may also be a bare config.json.
Checkpoint open_random_model(const std::string& model, const RandomTypes& types);
/// Fetches the newest revision, and returns where it is.
std::filesystem::path update_model(const std::string& model);

/// Names any of the model's own generation settings that quern has no stage for.
void note_unapplied_settings(const Checkpoint& checkpoint);

}  // namespace quern::cli
