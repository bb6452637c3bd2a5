#include "grammar/reach.h"

#include <numeric>

namespace quern::grammar {

namespace {

/// A state is sure of n + 1 characters if its edges to states that are sure of n cover the alphabet.
std::vector<int> sure_lengths(const Automaton& automaton, const CharSet& alphabet, Budget& work) {
    const std::vector<std::vector<int>> sources = automaton.sources();
    std::vector<int> sure(automaton.size(), kUnbounded);
    std::vector<int> doubted(automaton.size());
    std::iota(doubted.begin(), doubted.end(), 0);
    for (int length = 0; !doubted.empty(); ++length) {
        std::vector<int> next;
        for (const int state : doubted) {
            if (sure[state] != kUnbounded) continue;
            CharSet missing = alphabet;
            for (const auto& [characters, target] : automaton.states[state].edges) {
                work.spend(4 * characters.cost());
                if (sure[target] >= length) missing = missing - characters;
            }
            if (missing.empty()) continue;
            sure[state] = length;
            next.insert(next.end(), sources[state].begin(), sources[state].end());
        }
        std::erase_if(next, [&](int state) { return sure[state] != kUnbounded; });
        make_set(next);
        doubted = std::move(next);
    }
    return sure;
}

std::vector<int> sure_lengths(const Lexeme& lexeme, const CharSet& alphabet, Budget& work) {
    const CharSet ascii = alphabet & CharSet(0, 0x7F);
    if (lexeme.encoding() != Encoding::Bytes || (alphabet - ascii).empty())
        return sure_lengths(lexeme.automaton(), alphabet, work);
    // A lexeme of bytes sees a character beyond ASCII as up to four.
    std::vector<int> sure = sure_lengths(lexeme.automaton(), ascii | CharSet(0x80, 0xFF), work);
    for (int& length : sure) length /= 4;
    return sure;
}

}  // namespace

ReachFinder::ReachFinder(const TokenTrie& trie, Lexer& lexer, Allowance& allowance)
    : trie_(trie),
      lexer_(lexer),
      allowance_(allowance),
      path_(trie.longest_token() + 1),
      found_(std::make_unique_for_overwrite<Token[]>(trie.size() + 1)) {}

Reach ReachFinder::find(Cursor from, const ByteSet& next_bytes) {
    Reach reach;
    path_[0] = from;
    found_count_ = 0;
    for (const TokenTrie::Slice& slice : trie_.slices()) {
        const Cursor start = slice.follows_space ? lexer_.step(from, ' ') : from;
        if (start.is_dead()) continue;
        const int lengths = static_cast<int>(slice.by_length.size());
        const int sure = lengths == 0 ? 0 : std::min(sure_length(start, slice.alphabet), lengths);
        if (sure > 0) {
            if (reach.mask.empty()) reach.mask = trie_.empty_mask();
            allow_all(reach.mask, slice.by_length[sure - 1]);
        }
        const bool is_full_then =
            lexer_.is_between_characters(start) && sure >= lexer_.lexeme(start).length().most - start.count;
        if (!is_full_then || (slice.bytes & next_bytes).any()) walk(slice, sure, next_bytes, reach);
    }

    constexpr size_t kLongList = 512;
    const std::span<const Token> found(found_.get(), found_count_);
    if (reach.mask.empty() && found.size() > kLongList) reach.mask = trie_.empty_mask();
    if (reach.mask.empty()) {
        reach.list.assign(found.begin(), found.end());
    } else {
        for (const Token token : found) allow(reach.mask, token);
    }
    return reach;
}

int ReachFinder::sure_length(Cursor from, size_t alphabet) {
    // Most lexemes are numbers or fixed text, and one letter shows that they need no closer look.
    if (!lexer_.is_between_characters(from) || lexer_.step(from, 'z').is_dead()) return 0;
    const Lexeme& lexeme = lexer_.lexeme(from);
    std::vector<int>& by_state = sure_lengths_[{lexer_.symbol(from), alphabet}];
    if (by_state.empty()) by_state = sure_lengths(lexeme, trie_.alphabets()[alphabet], allowance_.work);
    int sure = 0;
    for (const Lexer::Reading& reading : lexer_.readings(from)) sure = std::max(sure, by_state[reading.target]);
    return std::min(sure, lexeme.room(from.count));
}

/// Passes over the tokens of up to `sure` characters, which are allowed already.
void ReachFinder::walk(const TokenTrie::Slice& slice, int sure, const ByteSet& next_bytes, Reach& reach) {
    size_t visited = 0;
    for (uint32_t index = slice.begin; index < slice.end; ++visited) {
        const TokenTrie::Node& node = trie_.node(index);
        Cursor next;
        if (node.longest > sure) {
            const Cursor cursor = path_[node.depth];
            if (next_bytes[node.byte] && node.depth > 0 && lexer_.can_end(cursor)) reach.exits.push_back(index);
            next = lexer_.step(cursor, node.byte);
        }
        if (next.is_dead()) {
            index = node.end;
            continue;
        }
        path_[node.depth + 1] = next;
        // Half of the nodes end a token, so a branch here would be mispredicted.
        found_[found_count_] = node.token;
        found_count_ += node.token != TokenTrie::kNoToken;
        ++index;
    }
    allowance_.work.spend(visited);
}

}  // namespace quern::grammar
