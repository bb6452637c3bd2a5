// Reading numbers as Python's `int` and `float` do, for literals and for the filters of those names.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace quern::jinja {

/// Base 0 means the one that a prefix such as "0x" names, or else 10.
std::optional<__int128_t> parse_integer(std::string_view numeral, int64_t base);
std::optional<double> parse_real(std::string_view numeral);

}  // namespace quern::jinja
