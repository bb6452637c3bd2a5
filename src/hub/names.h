// The spelling of everything that becomes part of a URL or of a path in the cache.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace quern::hub {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

struct HubName {
    std::string repo;            ///< owner/name
    std::string quant;           ///< Empty, a type such as Q4_K_M, or the path of a GGUF file in the repository.
    bool names_the_hub = false;  ///< Written with hf.co/ or the like in front, so it cannot be a mistyped path.
};

/// Empty unless `model` is [hf.co/]owner/name[:QUANT], by the hub's rules for names.
std::optional<HubName> parse_hub_name(std::string_view model);

/// Exactly `digits` lower-case hexadecimal digits.
bool is_hash(std::string_view text, size_t digits);

/// A relative path that cannot lead out of its folder.
bool is_contained_path(std::string_view path);

/// Free of control characters, and so fit for a terminal or an HTTP header.
bool is_printable(std::string_view text);

/// Percent-encodes all but slashes and unreserved characters.
std::string escape_url_path(std::string_view path);

}  // namespace quern::hub
