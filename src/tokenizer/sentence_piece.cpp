#include <bit>

#include "tokenizer/symbol_chain.h"
#include "tokenizer/unicode.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

// Higher scores get lower ranks. A float's bits rise with its magnitude, and the sign bit puts negatives last.
uint32_t rank_of(double score) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(score) + 0.0F);  // the sum turns -0 into 0
    return bits >> 31 != 0 ? bits : INT32_MAX - bits;
}

class SentencePiece final : public WordModel {
public:
    SentencePiece(const std::vector<double>& scores, Token unknown) : ranks_(scores.size()), unknown_(unknown) {
        std::ranges::transform(scores, ranks_.begin(), rank_of);
    }

    void encode(const Words& words, const Vocabulary& vocabulary, std::vector<Token>& tokens) const override {
        for (const ByteRange range : words.ranges) encode_word(words.at(range), vocabulary, tokens);
    }

private:
    // Merges go by spelling, so a character that is no token can still become part of one.
    void encode_word(std::string_view word, const Vocabulary& vocabulary, std::vector<Token>& tokens) const {
        SymbolChain chain;
        std::vector<size_t> starts = {0};
        const auto between = [&](size_t first, size_t end) {
            return word.substr(starts[first], starts[end] - starts[first]);
        };
        while (starts.back() < word.size()) {
            starts.push_back(starts.back() + character_at(word, starts.back()).size);
            chain.append(vocabulary.find_text(between(starts.size() - 2, starts.size() - 1)));
        }
        chain.merge([&](int32_t position, const auto&, const auto& right) {
            const Token result = vocabulary.find_text(between(position, right.next));
            return result == kNoToken ? Pairing{} : Pairing{ranks_[result], result};
        });
        chain.for_each([&](int32_t position, const auto& symbol) {
            if (symbol.token != kNoToken) {
                tokens.push_back(symbol.token);
            } else if (!vocabulary.append_byte_tokens(between(position, symbol.next), tokens)) {
                const bool fused = position > 0 && !tokens.empty() && tokens.back() == unknown_;
                if (unknown_ != kNoToken && !fused) tokens.push_back(unknown_);
            }
        });
    }

    std::vector<uint32_t> ranks_;
    Token unknown_;
};

}  // namespace

std::unique_ptr<WordModel> make_sentence_piece(const std::vector<double>& scores, Token unknown) {
    return std::make_unique<SentencePiece>(scores, unknown);
}

}  // namespace quern::tokenizer
