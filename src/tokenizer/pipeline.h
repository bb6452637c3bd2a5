#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/added_tokens.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/vocabulary.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

/// How a token's spelling turns back into bytes.
struct Decoding {
    enum class LeadingSpace { Keep, DropOne, DropAllInFirstToken };

    bool byte_alphabet = false;
    bool byte_tokens = false;  ///< <0xNN> is one byte.
    std::string space_mark;    ///< Stands for a space, unless it is empty.
    bool space_before_each = false;
    std::string continuation_mark;       ///< Unless it is empty, a token that starts with it gets no such space...
    bool closes_up_punctuation = false;  ///< ...and with this, nor does a full stop, a comma or "n't".
    LeadingSpace leading_space = LeadingSpace::Keep;
    /// Added tokens that are found in normalized text stand for that text, with any space that it gained.
    std::map<Token, std::string> normalized_spellings;
};

/// A whole tokenizer, whichever file it came from. Text goes through the stages in the order they are listed.
struct Pipeline {
    Vocabulary vocabulary;

    AddedTokens raw_tokens;
    Normalizer normalizer;
    AddedTokens normalized_tokens;
    PreTokenizer pre_tokenizer;
    std::unique_ptr<WordModel> word_model;
    std::vector<Token> prefix;  ///< Around raw text only.
    std::vector<Token> suffix;
    std::vector<Token> between;  ///< The texts of a pair.

    Decoding decoding;
    std::map<std::string, std::string> named_tokens;
    std::vector<Token> end_tokens;
    std::optional<Token> turn_separator;
};

/// `name` is such as "bos_token".
std::optional<Token> find_named(const Pipeline& pipeline, const std::string& name);

/// The usual end-of-turn tokens that this vocabulary has. Many files name only one of theirs as EOS.
std::vector<Token> find_end_of_turn_tokens(const Vocabulary& vocabulary);

/// Nothing for an unused token.
std::string decode(const Pipeline& pipeline, Token token);

}  // namespace quern::tokenizer
