// UTF-8 that may be broken.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quern::tokenizer {

/// U+2581, which SentencePiece writes for a space.
constexpr std::string_view kSpaceMark = "▁";

/// One code point, or else the longest run of bytes that could have begun one (at least one byte).
struct Character {
    static constexpr char32_t kInvalid = 0x110000;
    static constexpr char32_t kUnfinished = 0x110001;  ///< More bytes could still complete it.

    char32_t code;
    size_t size;

    bool valid() const { return code < kInvalid; }
};

Character multibyte_character_at(std::string_view text, size_t position);

/// `position` is less than the text's size.
inline Character character_at(std::string_view text, size_t position) {
    const auto lead = static_cast<unsigned char>(text[position]);
    return lead < 0x80 ? Character{lead, 1} : multibyte_character_at(text, position);
}

/// The character that ends at `position`, which is not zero.
Character character_before(std::string_view text, size_t position);

void append_utf8(std::string& text, char32_t code);
bool is_valid_utf8(std::string_view text);

/// What `\w` matches.
bool is_word_character(char32_t code);

/// Where the white space that starts at `position` ends.
size_t skip_spaces(std::string_view text, size_t position);
/// Where the white space that ends at `position` starts.
size_t skip_spaces_backward(std::string_view text, size_t position);

void append_replacing(std::string& out, std::string_view text, std::string_view from, std::string_view to);

}  // namespace quern::tokenizer
