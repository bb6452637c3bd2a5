// RWKV's World vocabulary. Its files write tokens with Python's escapes; in a `Vocabulary` they are plain bytes.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/pipeline.h"

namespace quern::tokenizer {

constexpr std::string_view kWorldVocabularyFile = "rwkv_vocab_v20230424.txt";

/// Token 0 begins and ends a document. The vocabulary file leaves it out, so each converter spells it its own way.
constexpr Token kWorldBoundary = 0;
constexpr std::string_view kWorldBoundaryInFolders = "<|rwkv_tokenizer_end_of_text|>";
constexpr std::string_view kWorldTurnSeparator = "\n\n";

/// The tokens from id 1 on.
std::vector<std::string> read_world_vocabulary(const std::filesystem::path& path);

/// A token as GGUF writes it. `origin` names the file in errors.
std::string unescape_world_token(std::string_view escaped, std::string_view origin);
std::string escape_world_token(std::string_view bytes);

/// Sets what every World tokenizer has in common. The pipeline has its vocabulary, with the kinds final.
void finish_world_pipeline(Pipeline& pipeline, std::string_view origin);

}  // namespace quern::tokenizer
