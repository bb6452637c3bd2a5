#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "tokenizer/hash_index.h"

namespace quern::tokenizer {

constexpr Token kNoToken = HashIndex::kAbsent;

enum class TokenKind : uint8_t {
    Normal,
    Added,    ///< Found in the text before it is split, as control tokens are, but otherwise ordinary text.
    Control,  ///< Structure rather than text: "special" in tokenizer.json.
    Unused,   ///< Filler, or a gap in the ids.
};

/// Every token's spelling, as the file writes it, and its kind.
class Vocabulary {
public:
    Vocabulary() = default;
    /// Tokens start as Normal, or Unused if their spelling is empty. `origin` names the file in errors.
    Vocabulary(std::span<const std::string_view> spellings, std::string_view origin);

    int size() const { return static_cast<int>(kinds_.size()); }
    bool contains(int64_t id) const { return id >= 0 && id < size(); }

    std::string_view spelling(Token token) const {
        return {letters_.data() + starts_[token], starts_[token + 1] - starts_[token]};
    }
    TokenKind kind(Token token) const { return kinds_[token]; }
    void set_kind(Token token, TokenKind kind) { kinds_[token] = kind; }

    /// kNoToken if there is none.
    Token find(std::string_view spelling) const;
    /// The same among tokens that are text. Word models look nowhere else, so they cannot spell out a control token.
    Token find_text(std::string_view spelling) const;

    /// Appends the token <0xNN> for each byte, or nothing unless all of them exist.
    bool append_byte_tokens(std::string_view bytes, std::vector<Token>& tokens) const;

private:
    std::string letters_;
    std::vector<uint32_t> starts_;
    std::vector<TokenKind> kinds_;
    HashIndex index_;
};

/// The byte that a spelling such as <0x0A> stands for.
std::optional<char> parse_byte_token(std::string_view spelling);

}  // namespace quern::tokenizer
