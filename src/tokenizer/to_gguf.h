#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace quern {

class Metadata;

/// Sets the tokenizer.ggml.* keys from a folder's tokenizer, with `size` tokens: GGUF has one for each row of the
/// embedding. Refuses a tokenizer that would split plain text differently there, and returns warnings about lesser
/// differences.
std::vector<std::string> tokenizer_to_gguf(const std::filesystem::path& folder, int size, Metadata& gguf);

}  // namespace quern
