#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace quern {

/// A model's tokens as replies use them. Copies share it, and any thread may use it.
class ReplyVocabulary {
public:
    /// The control tokens that the markers have are read as their spellings.
    ReplyVocabulary(Tokenizer tokenizer, std::span<const std::string> markers);

    const Tokenizer& tokenizer() const;
    bool is_spelled(Token token) const;
    /// Empty for any other control token.
    std::string bytes_of(Token token) const;
    /// It is made when it is first needed.
    std::shared_ptr<const grammar::TokenTrie> trie() const;

private:
    struct Parts;
    std::shared_ptr<Parts> parts_;
};

}  // namespace quern
