// What BERT's tokenizer does around WordPiece, and how GGUF spells its tokens.
#pragma once

#include <string>
#include <string_view>

#include "tokenizer/pipeline.h"

namespace quern::tokenizer {

struct BertNormalizing {
    bool cleans = true;  ///< Drops control characters, and makes all white space plain.
    bool splits_ideographs = true;
    bool strips_accents = true;
    bool lowers_case = true;
};

void normalize_like_bert(Normalizer& normalizer, BertNormalizing options);
/// At white space, and around each punctuation mark.
void split_like_bert(PreTokenizer& steps);
Decoding word_piece_decoding(std::string continuation_mark, bool closes_up_punctuation);

/// A folder marks the tokens that continue a word, as "##ing". GGUF marks those that start one, as "▁mill".
std::string word_piece_in_gguf(std::string_view spelling);
std::string word_piece_in_folder(std::string_view spelling);

}  // namespace quern::tokenizer
