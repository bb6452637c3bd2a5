#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quern::tokenizer {

/// SentencePiece's table of normalizing replacements, its "precompiled charsmap". That is the size in bytes of a
/// double-array trie as 32 bits, the trie, and then the replacements, each ended by a zero byte.
class CharacterMap {
public:
    /// `origin` names the file in errors.
    CharacterMap(std::span<const std::byte> stored, std::string_view origin);

    /// The replacement for the shortest start of `text` that has one.
    std::optional<std::string_view> find(std::string_view text) const;

private:
    std::vector<uint32_t> units_;
    std::string replacements_;
};

}  // namespace quern::tokenizer
