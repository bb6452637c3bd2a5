#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace quern {

/// Such as "1.7 GB", in powers of 1000.
std::string format_bytes(uint64_t bytes);
/// The same, unless that would make it look like `other`.
std::string format_bytes_beside(uint64_t bytes, uint64_t other);

/// A number and a unit, in any case. As in GNU's tools, 4G and 4GiB are powers of 1024, and 4GB of 1000.
std::optional<uint64_t> parse_bytes(std::string_view text);

}  // namespace quern
