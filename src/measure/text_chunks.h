#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace quern {

/// A text as llama.cpp's tools cut it: tokenized whole, then into chunks of one size, each run from an empty context.
/// Where raw text starts with BOS, that takes the place of every chunk's first token.
class TextChunks {
public:
    /// Tokens after the last whole chunk are dropped. Refuses a text, called `name`, that does not fill one.
    TextChunks(const Tokenizer& tokenizer, std::string text, const std::string& name, int size,
               std::optional<int> most);
    /// `tokens` are whole chunks, taken as they are.
    TextChunks(std::vector<Token> tokens, int size) : size_(size), tokens_(std::move(tokens)) {}

    int size() const { return size_; }
    int count() const { return static_cast<int>(tokens_.size() / size_); }
    std::span<const Token> at(int index) const {
        return std::span(tokens_).subspan(static_cast<size_t>(index) * size_, size_);
    }

    bool operator==(const TextChunks&) const = default;

private:
    int size_;
    std::vector<Token> tokens_;
};

}  // namespace quern
