#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <array>

namespace quern::tokenizer {

namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

bool is_space(char32_t code) {
    const utf8proc_category_t category = category_of(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

}  // namespace

Character multibyte_character_at(std::string_view text, size_t position) {
    const auto lead = static_cast<unsigned char>(text[position]);
    if (lead < 0xC2 || lead > 0xF4) return {Character::kInvalid, 1};
    const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    char32_t code = lead & (0x7FU >> size);
    for (size_t i = 1; i < size; ++i) {
        if (position + i == text.size()) return {Character::kUnfinished, i};
        const auto byte = static_cast<unsigned char>(text[position + i]);
        if (byte < lowest || byte > highest) return {Character::kInvalid, i};
        code = code << 6 | (byte & 0x3FU);
        lowest = 0x80;
        highest = 0xBF;
    }
    return {code, size};
}

Character character_before(std::string_view text, size_t position) {
    size_t start = position - 1;
    while (start > 0 && position - start < 4 && is_continuation(text[start])) --start;
    const Character character = character_at(text.substr(0, position), start);
    return start + character.size == position ? character : Character{Character::kInvalid, 1};
}

void append_utf8(std::string& text, char32_t code) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
    text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool is_valid_utf8(std::string_view text) {
    for (size_t position = 0; position < text.size();) {
        const Character character = character_at(text, position);
        if (!character.valid()) return false;
        position += character.size;
    }
    return true;
}

bool is_word_character(char32_t code) {
    const utf8proc_category_t category = category_of(code);
    const bool is_joiner = code == 0x200C || code == 0x200D;
    // Letters, marks, decimal digits and letter-like numbers are consecutive categories.
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           is_joiner;
}

size_t skip_spaces(std::string_view text, size_t position) {
    while (position < text.size()) {
        const Character character = character_at(text, position);
        if (!is_space(character.code)) break;
        position += character.size;
    }
    return position;
}

size_t skip_spaces_backward(std::string_view text, size_t position) {
    while (position > 0) {
        const Character character = character_before(text, position);
        if (!is_space(character.code)) break;
        position -= character.size;
    }
    return position;
}

void append_replacing(std::string& out, std::string_view text, std::string_view from, std::string_view to) {
    for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
        out.append(text.substr(0, found)).append(to);
        text.remove_prefix(found + from.size());
    }
    out.append(text);
}

}  // namespace quern::tokenizer
