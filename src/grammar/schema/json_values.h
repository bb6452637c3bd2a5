// JSON values as schemas see them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "grammar/schema/keywords.h"

namespace quern::grammar {

/// 1.0 is an integer.
Types type_of(const Json& value);
long double number_in(const Json& number);
const std::string& text_in(const Json& string);
/// The properties of an object, or the items of an array with empty names.
std::vector<std::pair<std::string, const Json*>> members_of(const Json& container);

/// Values are equal if their keys are, whatever the order of their properties or the spelling of their numbers.
std::string equality_key(const Json& value);
std::string equality_key(const std::string& text);

/// The usual ways to write a value that is no container: a string both with and without escapes beyond ASCII.
std::vector<std::string> json_spellings(const Json& scalar);
std::vector<std::string> json_spellings(const std::string& text);

/// The names in a JSON pointer that is the fragment of a URI. It is empty, or starts with a slash.
std::vector<std::string> pointer_steps(std::string_view fragment);

}  // namespace quern::grammar
