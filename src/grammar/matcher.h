#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/token.h"

namespace quern {
class Tokenizer;
}

namespace quern::grammar {

class Grammar;
class TokenTrie;

/// Of every token that is text, and of the control tokens in `spelled`, which count as their spellings. It never
/// changes, so any number of threads may share it.
std::shared_ptr<const TokenTrie> make_token_trie(const Tokenizer& tokenizer, std::span<const Token> spelled = {});

/// Follows a text through a grammar. All matchers of one grammar share its caches, so only one thread at a time may use
/// any of them. A step that would take too much time or memory throws.
class Matcher {
public:
    Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenTrie> trie);
    Matcher(const Matcher& other);
    Matcher(Matcher&& other) noexcept;
    Matcher& operator=(Matcher other) noexcept;
    ~Matcher();

    /// Bit t % 64 of word t / 64 says whether some match goes on with token t. It lasts until the next call.
    std::span<const uint64_t> allowed_tokens();
    /// False, with no change, if no match goes on with these bytes.
    [[nodiscard]] bool accept(std::string_view bytes);
    /// Whether the text so far is a match.
    bool is_complete() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace quern::grammar
