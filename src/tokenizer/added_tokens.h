#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "base/marked_text.h"
#include "tokenizer/vocabulary.h"

namespace quern::tokenizer {

/// A token that is found by its text, before the word model sees anything.
struct AddedToken {
    std::string text;
    Token id = kNoToken;
    bool is_control = false;
    bool takes_spaces_before = false;
    bool takes_spaces_after = false;
    bool whole_word_only = false;
};

/// Part of a text: one added token, or the text between two.
struct Segment {
    ByteRange range;
    Token token = kNoToken;
};

class AddedTokens {
public:
    AddedTokens() = default;
    explicit AddedTokens(std::vector<AddedToken> tokens);

    /// Cuts at the leftmost, then longest, tokens. A control token is not seen where it would touch marked bytes.
    std::vector<Segment> split(const MarkedText& marked) const;

private:
    const AddedToken* longest_at(const MarkedText& marked, size_t position) const;

    std::vector<AddedToken> tokens_;  // sorted by text
    std::bitset<256> first_bytes_;
};

}  // namespace quern::tokenizer
