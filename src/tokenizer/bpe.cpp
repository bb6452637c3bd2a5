#include <array>

#include "tokenizer/symbol_chain.h"
#include "tokenizer/unicode.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

uint64_t key_of(Token left, Token right) { return uint64_t{static_cast<uint32_t>(left)} << 32 | right; }

class Bpe final : public WordModel {
public:
    Bpe(const Vocabulary& vocabulary, std::vector<Merge> merges, BpeOptions options)
        : merges_(std::move(merges)), ranks_(merges_.size()), options_(options) {
        const auto count = checked_cast<int32_t>(merges_.size(), "the number of merges");
        for (int32_t rank = 0; rank < count; ++rank) {
            const Merge& merge = merges_[rank];
            if (vocabulary.kind(merge.result) == TokenKind::Control) continue;
            const auto is_match = [&](int32_t other) { return is_merge_of(other, merge.left, merge.right); };
            ranks_.insert(key_of(merge.left, merge.right), is_match, rank);
        }
        for (char32_t code = 0; code < first_characters_.size(); ++code) {
            std::string spelling;
            append_utf8(spelling, code);
            first_characters_[code] = vocabulary.find_text(spelling);
        }
    }

    void encode(const Words& words, const Vocabulary& vocabulary, std::vector<Token>& tokens) const override {
        SymbolChain chain;
        std::vector<Token> characters;
        for (const ByteRange range : words.ranges) {
            const Token whole = options_.whole_words_first ? vocabulary.find_text(words.at(range)) : kNoToken;
            if (whole != kNoToken) {
                tokens.push_back(whole);
                continue;
            }
            spell(words.at(range), vocabulary, characters);
            chain.clear();
            for (const Token character : characters) chain.append(character);
            chain.merge([&](int32_t, const auto& left, const auto& right) { return pairing(left.token, right.token); });
            chain.for_each([&](int32_t, const auto& symbol) { tokens.push_back(symbol.token); });
        }
    }

private:
    bool is_merge_of(int32_t rank, Token left, Token right) const {
        return merges_[rank].left == left && merges_[rank].right == right;
    }

    Pairing pairing(Token left, Token right) const {
        const auto is_match = [&](int32_t rank) { return is_merge_of(rank, left, right); };
        const int32_t rank = ranks_.find(key_of(left, right), is_match);
        return rank == HashIndex::kAbsent ? Pairing{} : Pairing{static_cast<uint32_t>(rank), merges_[rank].result};
    }

    void spell(std::string_view word, const Vocabulary& vocabulary, std::vector<Token>& characters) const {
        characters.clear();
        for (size_t position = 0; position < word.size();) {
            const auto [code, size] = character_at(word, position);
            const std::string_view bytes = word.substr(position, size);
            position += size;
            const Token token = code < first_characters_.size() ? first_characters_[code] : vocabulary.find_text(bytes);
            if (token != kNoToken) {
                characters.push_back(token);
            } else if (!options_.byte_fallback || !vocabulary.append_byte_tokens(bytes, characters)) {
                const bool fused =
                    options_.fuse_unknown && !characters.empty() && characters.back() == options_.unknown;
                if (options_.unknown != kNoToken && !fused) characters.push_back(options_.unknown);
            }
        }
    }

    std::vector<Merge> merges_;
    HashIndex ranks_;
    BpeOptions options_;
    std::array<Token, 0x180> first_characters_{};  // by code point, far enough to hold the byte alphabet
};

}  // namespace

std::optional<Merge> find_merge(const Vocabulary& vocabulary, std::string_view left, std::string_view right) {
    const Merge merge{vocabulary.find(left), vocabulary.find(right), vocabulary.find(std::string(left).append(right))};
    if (merge.left == kNoToken || merge.right == kNoToken || merge.result == kNoToken) return std::nullopt;
    return merge;
}

std::unique_ptr<WordModel> make_bpe(const Vocabulary& vocabulary, std::vector<Merge> merges, BpeOptions options) {
    return std::make_unique<Bpe>(vocabulary, std::move(merges), options);
}

}  // namespace quern::tokenizer
