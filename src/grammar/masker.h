// Which tokens can come next: those that stay inside a lexeme under way, and those that leave it for what follows.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <unordered_map>

#include "grammar/parser.h"
#include "grammar/reach.h"

namespace quern::grammar {

class Masker {
public:
    Masker(const TokenTrie& trie, Lexer& lexer, Parser& parser, Allowance& allowance);

    void fill(Mask& mask, Position position);

private:
    static constexpr int kUnknown = -1;
    static constexpr int kDead = -2;

    const Reach& reach_of(Cursor cursor, const ByteSet& next_bytes);
    void follow_exit(uint32_t exit, int position, Mask& mask);
    int number(Position position);
    void keep(size_t bytes);
    void forget();

    const TokenTrie& trie_;
    Lexer& lexer_;
    Parser& parser_;
    Allowance& allowance_;
    ReachFinder finder_;
    std::vector<int> path_;  ///< Positions, by depth.

    // Caches, which nothing refers to between two masks.
    size_t cached_bytes_ = 0;
    std::map<Cursor, std::unordered_map<ByteSet, Reach>> reaches_;
    Numbering<Position> positions_;
    std::deque<std::array<int, 256>> steps_;  ///< By position and byte.
    std::map<Position, Mask> costly_masks_;
};

}  // namespace quern::grammar
