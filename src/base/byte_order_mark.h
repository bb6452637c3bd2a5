#pragma once

#include <string_view>

#include "base/error.h"

namespace quern {

[[noreturn]] inline void fail_utf16(std::string_view name) { fail("{} is UTF-16; save it as UTF-8", name); }

/// Drops the mark that some editors put before UTF-8, and refuses UTF-16's. `name` stands for the text in errors.
inline std::string_view without_byte_order_mark(std::string_view text, std::string_view name) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail_utf16(name);
    return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

}  // namespace quern
