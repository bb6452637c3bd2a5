#include "base/error.h"
#include "tokenizer/spelling_trie.h"
#include "tokenizer/unicode.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

int64_t count_characters(std::string_view text) {
    int64_t count = 0;
    for (size_t position = 0; position < text.size(); position += character_at(text, position).size) ++count;
    return count;
}

class WordPiece final : public WordModel {
public:
    WordPiece(const Vocabulary& vocabulary, const WordPieceOptions& options, std::string_view origin)
        : trie_(vocabulary, origin),
          continuations_(trie_.after(options.continuation_mark)),
          unknown_(options.unknown),
          longest_word_(options.longest_word) {
        if (unknown_ == kNoToken) fail("{} has no token for unknown words; correct the file or fetch it again", origin);
    }

    void encode(const Words& words, const Vocabulary& /*vocabulary*/, std::vector<Token>& tokens) const override {
        for (const ByteRange range : words.ranges) {
            const size_t before = tokens.size();
            if (count_characters(words.at(range)) <= longest_word_ && spell(words.at(range), tokens)) continue;
            tokens.resize(before);
            tokens.push_back(unknown_);
        }
    }

private:
    /// False if it gets stuck.
    bool spell(std::string_view word, std::vector<Token>& tokens) const {
        for (SpellingTrie::Node start = SpellingTrie::kRoot; !word.empty(); start = continuations_) {
            const auto [token, size] = trie_.longest_match(start, word);
            if (token == kNoToken) return false;
            tokens.push_back(token);
            word.remove_prefix(size);
        }
        return true;
    }

    SpellingTrie trie_;
    SpellingTrie::Node continuations_;
    Token unknown_;
    int64_t longest_word_;
};

}  // namespace

std::unique_ptr<WordModel> make_word_piece(const Vocabulary& vocabulary, const WordPieceOptions& options,
                                           std::string_view origin) {
    return std::make_unique<WordPiece>(vocabulary, options, origin);
}

}  // namespace quern::tokenizer
