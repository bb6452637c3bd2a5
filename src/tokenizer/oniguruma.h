// Tokenizers' patterns are written for Oniguruma. These two functions make PCRE2 find the same matches.
#pragma once

#include <string>
#include <string_view>

namespace quern::tokenizer {

/// Rewrites what the two read differently, and refuses by name what it cannot.
std::string translate_to_pcre2(std::string_view pattern);

/// Valid UTF-8 with the same byte positions as `text`: invalid bytes become a control character, and a character that
/// PCRE2 would put in another class becomes one that it puts in the right one. The result is `text` or `copy`.
std::string_view with_stand_ins(std::string_view text, std::string& copy);

}  // namespace quern::tokenizer
