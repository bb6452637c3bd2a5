#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "models/model.h"

namespace quern {

/// Makes a checkpoint from `as_traced_gguf` fit to stand alone, with its folder's tokenizer, chat templates, end tokens
/// and sampling settings. Returns warnings about what GGUF cannot hold.
std::vector<std::string> add_text_settings(Checkpoint& gguf, const Model& model);

}  // namespace quern
