#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

std::string to_base64(std::span<const std::byte> bytes);

/// Takes the usual alphabet and the one for URLs, and passes over padding and white space. Empty if anything else is
/// in the text.
std::optional<std::vector<std::byte>> from_base64(std::string_view text);

}  // namespace quern
