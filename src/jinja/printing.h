// Values as text, as Python writes them. Strings keep their sources; digits and punctuation are the template's.
#pragma once

#include <optional>

#include "jinja/value.h"

namespace quern::jinja {

/// Python's `str`.
void append_printed(Text& out, const Value& value);
/// The same, as a value. A string is returned as it is.
Value printed(Budget& budget, const Value& value);
/// Python's `repr`.
void append_repr(Text& out, const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
    Text item_separator;
    Text key_separator;
    std::optional<Text> indent;
    bool ascii_only = false;
    bool sort_keys = false;
};

void append_json(Text& out, const Value& value, const JsonStyle& style);

}  // namespace quern::jinja
