#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace quern::jinja {

struct Lexeme {
    enum class Kind { Data, PrintOpen, PrintClose, BlockOpen, BlockClose, Name, String, Number, Symbol, End };

    Kind kind;
    int line;
    std::string text;  ///< A string's is without quotes or escapes.
};

/// An error that knows its place in the template.
class LineError : public Error {
public:
    LineError(int line, const std::string& cause) : Error(fmt::format("line {}: {}", line, cause)) {}
};

/// Splits a template as Jinja does with `trim_blocks` and `lstrip_blocks`. The last lexeme is `End`.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace quern::jinja
