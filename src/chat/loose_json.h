#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quern {

/// Within the limits of any other input, such as on depth.
bool is_json(std::string_view text);

/// The JSON for a value that is written as JSON or as a Python literal; or, given a `quote`, with bare keys and with
/// strings between two of those. Empty if the text is no such value.
std::optional<std::string> to_strict_json(std::string_view text, std::string_view quote = {});

/// Some of a string's bytes, as they stand between JSON's quotes.
std::string json_escaped(std::string_view text);

}  // namespace quern
