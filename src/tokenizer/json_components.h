// The small parts of tokenizer.json. Whatever is not implemented is refused by name. `origin` names the file in errors.
#pragma once

#include <string>

#include "base/json.h"
#include "tokenizer/pipeline.h"

namespace quern::tokenizer {

/// Reads the normalizer, pre-tokenizer, post-processor and decoder. The pipeline has its vocabulary.
void read_stages(const Json& settings, const std::string& origin, Pipeline& pipeline);

enum class ModelType { Bpe, WordPiece, Unigram };

ModelType read_model_type(const Json& settings, const std::string& origin);
BpeOptions read_bpe_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary);
WordPieceOptions read_word_piece_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary);
UnigramOptions read_unigram_options(const Json& settings, const std::string& origin, const Vocabulary& vocabulary);
/// The normalizer's CharacterMap as it is stored, or nothing.
std::vector<std::byte> read_character_map(const Json& settings, const std::string& origin);

/// The value at `key`, which is null if `json` is no object or lacks it.
const Json& member(const Json& json, const std::string& key);

}  // namespace quern::tokenizer
