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

inline void allow(Mask& mask, Token token) { mask[token >> 6] |= uint64_t{1} << (token & 63); }
void allow_all(Mask& mask, const Mask& others);

/// The vocabulary, sliced by the characters that tokens are made of, with a trie for each slice. A lexeme that takes
/// any text of a slice's alphabet takes its tokens at once, unread.
class TokenTrie {
public:
    static constexpr Token kNoToken = -1;

    /// Nodes are in preorder, so a walk goes to the next one, or else to `end` to pass over what is below. Tokens that
    /// have the same bytes end in siblings.
    struct Node {
        uint32_t end;
        Token token;
        uint16_t depth;  ///< The number of bytes before this one.
        uint8_t byte;
        uint8_t longest;  ///< The greatest length of any token here or below.
    };

    /// The tokens that are whole characters of an alphabet, and not in an earlier slice.
    struct Slice {
        size_t alphabet = 0;
        bool follows_space = false;  ///< Its tokens start with one, which their lengths leave out.
        ByteSet bytes{};             ///< Those that occur in its tokens.
        uint32_t begin = 0;
        uint32_t end = 0;
        /// Entry n has its tokens of up to n + 1 characters. The last slice has all other tokens, and no entries.
        std::vector<Mask> by_length{};
    };

    /// The bytes of each token. Empty ones are left out.
    explicit TokenTrie(std::span<const std::string> tokens);

    int size() const { return size_; }
    Mask empty_mask() const { return Mask((size_ + 63) / 64); }
    /// In bytes.
    int longest_token() const { return longest_token_; }
    /// Each holds the lower-case letters, and only characters that stand for themselves in a JSON string.
    std::span<const CharSet> alphabets() const { return alphabets_; }
    std::span<const Slice> slices() const { return slices_; }
    const Node& node(uint32_t index) const { return nodes_[index]; }

private:
    struct Entry;

    Entry entry_of(std::string_view bytes, Token token) const;
    void add_nodes(Slice& slice, std::vector<Entry>& entries);
    void add_masks(Slice& slice, std::span<const Entry> entries) const;

    int size_;
    int longest_token_ = 0;
    std::vector<CharSet> alphabets_;
    std::vector<Slice> slices_;
    std::vector<Node> nodes_;
};

}  // namespace quern::grammar
