#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "grammar/char_set.h"

namespace quern::grammar {

/// A bit for each token.
using Mask = std::vector<uint64_t>;

inline void allow(Mask& mask, Token token) { mask[token / 64] |= uint64_t{1} << (token % 64); }
void allow_all(Mask& mask, const Mask& others);

/// The vocabulary, sliced by the characters that tokens are made of, with a trie for each slice. A lexeme that takes
/// any text of a slice's alphabet takes its tokens at once, unread.
class TokenTrie {
public:
    /// Nodes are in preorder, so a walk goes to the next one, or else to `end` to pass over what is below.
    struct Node {
        uint32_t end;
        uint32_t first_token;
        uint16_t depth;  ///< The number of bytes before this one.
        uint8_t byte;
        uint8_t longest;  ///< The most characters of any token here or below.
    };

    /// The tokens that are whole characters of its alphabet, and not in an earlier slice. The last has all others.
    struct Slice {
        CharSet alphabet;
        ByteSet bytes;  ///< Those that occur in its tokens.
        uint32_t begin = 0;
        uint32_t end = 0;
        /// Entry n has its tokens of up to n + 1 characters. The last slice has no entries.
        std::vector<Mask> by_length;
    };

    /// The bytes of each token. Empty ones are left out.
    explicit TokenTrie(std::span<const std::string> tokens);

    Mask empty_mask() const { return Mask(words_); }
    /// In bytes.
    int longest_token() const { return longest_token_; }
    std::span<const Slice> slices() const { return slices_; }
    const Node& node(uint32_t index) const { return nodes_[index]; }
    /// Those that end at a node.
    std::span<const Token> tokens(uint32_t index) const {
        return {tokens_.data() + nodes_[index].first_token, tokens_.data() + nodes_[index + 1].first_token};
    }

private:
    struct Entry;

    void add_nodes(Slice& slice, std::vector<Entry>& entries);
    void add_masks(Slice& slice, std::span<const Entry> entries) const;

    size_t words_;
    int longest_token_ = 0;
    std::vector<Slice> slices_;
    std::vector<Node> nodes_;  ///< And one more, which ends the tokens of the last.
    std::vector<Token> tokens_;
};

}  // namespace quern::grammar
