// The algorithms that turn words into tokens. Each is one source file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace quern::tokenizer {

class WordModel {
public:
    virtual ~WordModel() = default;

    /// Appends to `tokens`. The vocabulary is the one that the model was made for.
    virtual void encode(const Words& words, const Vocabulary& vocabulary, std::vector<Token>& tokens) const = 0;
};

struct Merge {
    Token left;
    Token right;
    Token result;
};

/// Empty if either part, or the two together, is not a token.
std::optional<Merge> find_merge(const Vocabulary& vocabulary, std::string_view left, std::string_view right);

struct BpeOptions {
    bool whole_words_first = false;  ///< A word that is a token skips the merges.
    bool byte_fallback = false;      ///< A character that is not a token becomes <0xNN> tokens...
    Token unknown = kNoToken;        ///< ...or else this one, or else nothing.
    bool fuse_unknown = false;       ///< Once for a run of such characters.
};

/// Byte-pair encoding: the earliest of `merges` that applies goes first.
std::unique_ptr<WordModel> make_bpe(const Vocabulary& vocabulary, std::vector<Merge> merges, BpeOptions options);

/// SentencePiece's BPE: the neighbours that spell the token with the highest score go first. There is a score for each
/// token, and none is NaN.
std::unique_ptr<WordModel> make_sentence_piece(const std::vector<double>& scores, Token unknown);

struct UnigramOptions {
    Token unknown = kNoToken;
    bool byte_fallback = false;
};

/// SentencePiece's Unigram: of all ways to spell a word, the one whose scores have the highest sum.
std::unique_ptr<WordModel> make_unigram(const Vocabulary& vocabulary, std::vector<double> scores,
                                        UnigramOptions options, std::string_view origin);

struct WordPieceOptions {
    Token unknown = kNoToken;  ///< For a whole word that cannot be spelled, or is too long.
    std::string continuation_mark = "##";
    int64_t longest_word = 100;  ///< In characters.
};

/// BERT's: the longest token that fits goes next. Those that do not start a word are spelled with a mark.
std::unique_ptr<WordModel> make_word_piece(const Vocabulary& vocabulary, const WordPieceOptions& options,
                                           std::string_view origin);

/// RWKV's: the longest token that the remaining bytes start with goes next. `origin` names the file in errors.
std::unique_ptr<WordModel> make_greedy_match(const Vocabulary& vocabulary, std::string_view origin);

}  // namespace quern::tokenizer
