#pragma once

#include <string_view>

#include "base/error.h"

namespace quern {

/// Drops the mark that some editors put before UTF-8, and refuses UTF-16. `name` stands for the text in errors.
inline std::string_view without_byte_order_mark(std::string_view text, std::string_view name) {
    // Without a mark, UTF-16 shows itself by the zero half of its first character.
    const bool has_zero_half = text.size() >= 2 && (text[0] == '\0') != (text[1] == '\0');
    if (has_zero_half || text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
        fail("{} is UTF-16; save it as UTF-8", name);
    return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace quern
