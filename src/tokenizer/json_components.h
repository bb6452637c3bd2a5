// The small parts of tokenizer.json. Whatever is not implemented is refused by name. `origin` names the file in errors.
#pragma once

#include <string>

#include "base/json.h"
#include "tokenizer/pipeline.h"

namespace quern::tokenizer {

/// Reads the normalizer, pre-tokenizer, post-processor and decoder. The pipeline has its vocabulary.
void read_stages(const Json& settings, const std::string& origin, Pipeline& pipeline);

/// Refuses any model but BPE.
void check_model_type(const Json& settings, const std::string& origin);
BpeOptions read_bpe_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary);

/// The value at `key`, which is null if `json` is no object or lacks it.
const Json& member(const Json& json, const std::string& key);

}  // namespace quern::tokenizer
