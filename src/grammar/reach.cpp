#include "grammar/reach.h"

#include <numeric>

namespace quern::grammar {

namespace {

/// A state is sure of n + 1 characters if its edges to states that are sure of n cover the alphabet.
std::vector<int> sure_lengths(const Automaton& automaton, const std::vector<std::vector<int>>& sources,
                              const CharSet& alphabet, Budget& work) {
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

/// A lexeme of bytes sees a character beyond ASCII as up to four.
std::vector<int> sure_lengths_of_bytes(const Automaton& automaton, const std::vector<std::vector<int>>& sources,
                                       const CharSet& alphabet, Budget& work) {
    std::vector<int> sure = sure_lengths(automaton, sources, alphabet & CharSet(0, 0xFF), work);
    if (alphabet.contains(0x80))
        for (int& length : sure) length /= 4;
    return sure;
}

}  // namespace

ReachFinder::ReachFinder(const TokenTrie& trie, Lexer& lexer, Allowance& allowance)
    : trie_(trie), lexer_(lexer), allowance_(allowance), path_(trie.longest_token() + 1) {}

Reach ReachFinder::find(Cursor from, const ByteSet& next_bytes) {
    Reach reach;
    const auto mask = [&]() -> Mask& { return reach.mask.empty() ? reach.mask = trie_.empty_mask() : reach.mask; };
    path_[0] = from;
    for (size_t i = 0; i < trie_.slices().size(); ++i) {
        const TokenTrie::Slice& slice = trie_.slices()[i];
        const int sure = slice.by_length.empty() ? 0 : std::min<int>(sure_length(from, i), slice.by_length.size());
        if (sure > 0) allow_all(mask(), slice.by_length[sure - 1]);
        const bool fills_lexeme =
            lexer_.is_between_characters(from) && sure >= lexer_.lexeme(from).length().most - from.count;
        if (!fills_lexeme || (slice.bytes & next_bytes).any()) walk(slice, sure, next_bytes, reach);
    }
    constexpr size_t kLongList = 512;
    if (!reach.mask.empty() || reach.list.size() > kLongList) {
        Mask& bits = mask();
        for (const Token token : std::exchange(reach.list, {})) allow(bits, token);
    }
    return reach;
}

int ReachFinder::sure_length(Cursor from, size_t slice) {
    if (!lexer_.is_between_characters(from)) return 0;
    const Lexeme& lexeme = lexer_.lexeme(from);
    std::vector<std::vector<int>>& by_slice = sure_lengths_[lexer_.symbol(from)];
    if (by_slice.empty()) {
        const auto find_lengths = lexeme.encoding() == Encoding::Bytes ? sure_lengths_of_bytes : sure_lengths;
        const std::vector<std::vector<int>> sources = lexeme.automaton().sources();
        std::vector<std::vector<int>> found;
        for (const TokenTrie::Slice& each : trie_.slices().first(trie_.slices().size() - 1))
            found.push_back(find_lengths(lexeme.automaton(), sources, each.alphabet, allowance_.work));
        by_slice = std::move(found);
    }
    int sure = 0;
    for (const Lexer::Reading& reading : lexer_.readings(from)) sure = std::max(sure, by_slice[slice][reading.target]);
    return std::min(sure, lexeme.room(from.count));
}

/// Passes over the tokens of up to `sure` characters, which are allowed already.
void ReachFinder::walk(const TokenTrie::Slice& slice, int sure, const ByteSet& next_bytes, Reach& reach) {
    const size_t cost = lexer_.lexeme(path_[0]).length() == Count{} ? 1 : 1 + lexer_.readings(path_[0]).size() / 4;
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
        for (const Token token : trie_.tokens(index++)) reach.list.push_back(token);
    }
    allowance_.work.spend(visited * cost);
}

}  // namespace quern::grammar
