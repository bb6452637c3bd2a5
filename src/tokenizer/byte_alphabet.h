// Byte-level vocabularies write each byte as one visible character: a space is "Ġ".
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quern::tokenizer {

void append_in_byte_alphabet(std::string& out, std::string_view bytes);
/// The reverse. Empty if a character is not in that alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view spelling);

}  // namespace quern::tokenizer
