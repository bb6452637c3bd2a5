// What a lexeme makes of the vocabulary, without the parser.
#pragma once

#include <map>
#include <vector>

#include "grammar/lexer.h"
#include "grammar/token_trie.h"

namespace quern::grammar {

struct Reach {
    /// The tokens that stay inside the lexeme are those of the list and those of the mask, which may have no words.
    std::vector<Token> list;
    Mask mask;
    /// The nodes of the trie just before which it can end, inside a token.
    std::vector<uint32_t> exits;

    size_t bytes() const { return 192 + 4 * (list.capacity() + exits.capacity()) + 8 * mask.size(); }
};

class ReachFinder {
public:
    ReachFinder(const TokenTrie& trie, Lexer& lexer, Allowance& allowance);

    /// `next_bytes` are those that can come first after the lexeme.
    Reach find(Cursor from, const ByteSet& next_bytes);

private:
    int sure_length(Cursor from, size_t alphabet);
    void walk(const TokenTrie::Slice& slice, int sure, const ByteSet& next_bytes, Reach& reach);

    const TokenTrie& trie_;
    Lexer& lexer_;
    Allowance& allowance_;
    std::vector<Cursor> path_;  ///< By depth.
    std::unique_ptr<Token[]> found_;
    size_t found_count_ = 0;
    /// By lexeme and alphabet, and then by state: up to how many characters it takes every text of the alphabet.
    std::map<std::pair<SymbolId, size_t>, std::vector<int>> sure_lengths_;
};

}  // namespace quern::grammar
