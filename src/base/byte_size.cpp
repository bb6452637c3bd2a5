#include "base/byte_size.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "base/ascii.h"

namespace quern {

std::string format_bytes(uint64_t bytes) {
    const auto size = static_cast<double>(bytes);
    if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
    return size >= 1e6 ? fmt::format("{:.0f} MB", size / 1e6) : fmt::format("{:.0f} kB", size / 1e3);
}

std::string format_bytes_beside(uint64_t bytes, uint64_t other) {
    return format_bytes(bytes) == format_bytes(other) ? fmt::format("{} bytes", bytes) : format_bytes(bytes);
}

std::optional<uint64_t> parse_bytes(std::string_view text) {
    double size = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (error != std::errc()) return std::nullopt;
    const std::string unit = ascii_lower(trimmed(text.substr(end - text.data())));
    if (!unit.empty() && unit != "b") {
        const size_t power = std::string_view("kmgt").find(unit.front());
        const std::string rest = unit.substr(1);
        if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
        size *= std::pow(rest == "b" ? 1000 : 1024, power + 1);
    }
    if (!(size >= 1 && size < 0x1p60)) return std::nullopt;
    return static_cast<uint64_t>(size);
}

}  // namespace quern
