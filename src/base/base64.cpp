#include "base/base64.h"

#include <array>
#include <cstdint>

namespace quern {

namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr int8_t kInvalid = -1;
constexpr int8_t kSkipped = -2;

constexpr std::array<int8_t, 256> kValues = [] {
    std::array<int8_t, 256> values{};
    values.fill(kInvalid);
    for (int8_t value = 0; value < 64; ++value) values[kDigits[value]] = value;
    values['-'] = values['+'];
    values['_'] = values['/'];
    for (const char filler : std::string_view("= \t\r\n")) values[filler] = kSkipped;
    return values;
}();

}  // namespace

std::string to_base64(std::span<const std::byte> bytes) {
    std::string text;
    uint32_t pending = 0;
    int bits = 0;
    for (const std::byte byte : bytes) {
        pending = pending << 8 | std::to_integer<uint32_t>(byte);
        for (bits += 8; bits >= 6; bits -= 6) text += kDigits[pending >> (bits - 6) & 63];
    }
    if (bits > 0) text += kDigits[pending << (6 - bits) & 63];
    while (text.size() % 4 != 0) text += '=';
    return text;
}

std::optional<std::vector<std::byte>> from_base64(std::string_view text) {
    std::vector<std::byte> bytes;
    bytes.reserve(text.size() * 3 / 4);
    uint32_t pending = 0;
    int bits = 0;
    for (const char digit : text) {
        const int8_t value = kValues[static_cast<uint8_t>(digit)];
        if (value == kInvalid) return std::nullopt;
        if (value == kSkipped) continue;
        pending = pending << 6 | static_cast<uint32_t>(value);
        bits += 6;
        if (bits < 8) continue;
        bits -= 8;
        bytes.push_back(static_cast<std::byte>(pending >> bits));
    }
    return bytes;
}

}  // namespace quern
