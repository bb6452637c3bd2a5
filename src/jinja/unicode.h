// Code points as Python's `str` sees them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace quern::jinja {

/// A code point and its bytes [begin, end). A byte that is not UTF-8 is a character of its own, so that such input
/// passes through unchanged.
struct Character {
    static constexpr int32_t kInvalid = -1;

    int32_t code;
    size_t begin;
    size_t end;
};

Character character_at(std::string_view bytes, size_t begin);
Character character_before(std::string_view bytes, size_t end);

bool is_scalar_value(int64_t code);
std::string encode_utf8(int32_t code);

bool is_space(int32_t code);
bool is_line_break(int32_t code);
bool is_printable(int32_t code);
bool is_letter(int32_t code);
bool is_decimal(int32_t code);
bool is_digit(int32_t code);
bool is_numeric(int32_t code);
bool is_alphanumeric(int32_t code);
bool is_lower(int32_t code);
bool is_upper(int32_t code);
bool is_cased(int32_t code);

/// 0 to 9, for a decimal digit of any script.
int decimal_value(int32_t code);

/// One character can become several: "ß" in upper case is "SS".
std::string upper_case_of(int32_t code);
std::string lower_case_of(int32_t code);
std::string title_case_of(int32_t code);

}  // namespace quern::jinja
