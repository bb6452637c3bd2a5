#include "tokenizer/character_map.h"

#include <cstring>

#include "base/error.h"

namespace quern::tokenizer {

namespace {

/// A unit with this bit holds where a replacement starts. Any other is a node.
constexpr uint32_t kIsValue = 1U << 31;

bool is_reached_by(uint32_t unit, uint8_t byte) { return (unit & (kIsValue | 0xFF)) == byte; }
bool ends_a_key(uint32_t unit) { return (unit & 0x100) != 0; }

/// A node's children are at their byte, XOR this. Its value is at byte 0.
size_t children_of(size_t node, uint32_t unit) { return node ^ (unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0)); }

}  // namespace

CharacterMap::CharacterMap(std::span<const std::byte> stored, std::string_view origin) {
    uint32_t size = 0;
    if (stored.size() >= sizeof size) std::memcpy(&size, stored.data(), sizeof size);
    if (size == 0 || size % sizeof(uint32_t) != 0 || size > stored.size() - sizeof size)
        fail("the precompiled_charsmap in {} is corrupt; correct the file or fetch it again", origin);
    units_.resize(size / sizeof(uint32_t));
    std::memcpy(units_.data(), &stored[sizeof size], size);
    const auto rest = stored.subspan(sizeof size + size);
    replacements_.assign(reinterpret_cast<const char*>(rest.data()), rest.size());
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
    size_t children = children_of(0, units_[0]);
    for (const uint8_t byte : text) {
        const size_t node = children ^ byte;
        if (byte == 0 || node >= units_.size() || !is_reached_by(units_[node], byte)) break;
        children = children_of(node, units_[node]);
        if (!ends_a_key(units_[node]) || children >= units_.size()) continue;
        const size_t start = units_[children] & ~kIsValue;
        if (start < replacements_.size()) return replacements_.c_str() + start;
    }
    return std::nullopt;
}

}  // namespace quern::tokenizer
