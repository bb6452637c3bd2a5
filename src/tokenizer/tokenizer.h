#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/marked_text.h"
#include "base/token.h"

namespace quern {

class Metadata;

namespace tokenizer {
struct Pipeline;
}

/// Turns text into a model's tokens; TextStream turns them back. Const methods are thread-safe.
class Tokenizer {
public:
    /// False for a GGUF file that was written without a tokenizer.
    static bool present_in(const Metadata& gguf);
    static bool present_in_folder(const std::filesystem::path& folder);
    static Tokenizer from_gguf(const Metadata& gguf);
    /// Reads a Hugging Face folder's tokenizer.json, or else its RWKV World vocabulary, and the settings beside it.
    static Tokenizer from_folder(const std::filesystem::path& folder);

    /// Control tokens in the text are recognised, and nothing is added. The text need not be valid UTF-8.
    std::vector<Token> encode(std::string_view text) const;
    /// The same, except that no control token is formed from bytes that touch a `from_input` range.
    std::vector<Token> encode(const MarkedText& text) const;
    /// Adds the BOS and EOS that raw text gets. A rendered chat template already holds its own.
    std::vector<Token> with_specials(std::vector<Token> ids) const;
    /// How many of those come before the text.
    size_t prefix_size() const;
    /// What goes between the two texts of a pair, which then gets the same around it as one text.
    const std::vector<Token>& between_texts() const;

    int size() const;
    std::optional<Token> bos() const;
    std::optional<Token> eos() const;
    /// Every token that ends a reply, ascending.
    const std::vector<Token>& end_tokens() const;
    /// The one among them that is ordinary text, if chat turns end that way: RWKV's blank line. It should not end the
    /// continuation of raw text.
    std::optional<Token> turn_separator() const;
    bool is_control(Token token) const;
    /// The variables that chat templates expect, such as "bos_token" -> "<s>".
    const std::map<std::string, std::string>& named_tokens() const;

    /// The token that the vocabulary writes as `spelling`, such as "<|image|>".
    std::optional<Token> find(std::string_view spelling) const;
    /// What a token stands for, which may be part of a character. A control token gives its spelling, and an id
    /// outside the vocabulary nothing.
    std::string bytes_of(Token token) const;

    const tokenizer::Pipeline& pipeline() const { return *pipeline_; }

private:
    friend class TextStream;

    explicit Tokenizer(tokenizer::Pipeline pipeline);

    std::shared_ptr<const tokenizer::Pipeline> pipeline_;
};

}  // namespace quern
