// Greedy longest match over bytes.
#include "base/error.h"
#include "tokenizer/spelling_trie.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

class GreedyMatch final : public WordModel {
public:
    GreedyMatch(const Vocabulary& vocabulary, std::string_view origin) : trie_(vocabulary, origin) {}

    void encode(const Words& words, const Vocabulary& /*vocabulary*/, std::vector<Token>& tokens) const override {
        for (const ByteRange range : words.ranges) {
            for (std::string_view rest = words.at(range); !rest.empty();) {
                const auto [token, size] = trie_.longest_match(SpellingTrie::kRoot, rest);
                if (token == kNoToken)
                    fail("the vocabulary has no token for the byte {:#04x}; fetch the model again", uint8_t(rest[0]));
                tokens.push_back(token);
                rest.remove_prefix(size);
            }
        }
    }

private:
    SpellingTrie trie_;
};

}  // namespace

std::unique_ptr<WordModel> make_greedy_match(const Vocabulary& vocabulary, std::string_view origin) {
    return std::make_unique<GreedyMatch>(vocabulary, origin);
}

}  // namespace quern::tokenizer
