#include "base/error.h"

#include <cerrno>
#include <system_error>

namespace quern {

std::string last_system_error() { return std::generic_category().message(errno); }

std::string quote(std::string_view text) {
    constexpr size_t kLongest = 120;
    std::string quoted = "'";
    for (const char c : text) {
        const auto byte = static_cast<unsigned char>(c);
        const bool continues_character = (byte & 0xC0) == 0x80;
        if (quoted.size() > kLongest + (continues_character ? 3 : 0)) return quoted + "...'";
        if (byte < 0x20 || byte == 0x7F) {
            quoted += fmt::format("\\x{:02x}", byte);
        } else {
            quoted += c;
        }
    }
    return quoted + "'";
}

}  // namespace quern
