#include "jinja/numerals.h"

#include <charconv>
#include <cmath>
#include <string>

#include "base/error.h"

namespace quern::jinja {

namespace {

constexpr int kNoDigit = 36;

int digit_value(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    const char lower = static_cast<char>(c | 0x20);
    return lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : kNoDigit;
}

/// Removes a leading sign, and tells whether it was a minus.
bool take_sign(std::string_view& numeral) {
    const bool negative = numeral.starts_with('-');
    if (negative || numeral.starts_with('+')) numeral.remove_prefix(1);
    return negative;
}

/// Drops each underscore that stands between two digits. Any other stays, and spoils the numeral.
std::string without_underscores(std::string_view numeral, int64_t base) {
    std::string digits;
    for (size_t i = 0; i < numeral.size(); ++i) {
        const bool separates = numeral[i] == '_' && i > 0 && i + 1 < numeral.size() &&
                               digit_value(numeral[i - 1]) < base && digit_value(numeral[i + 1]) < base;
        if (!separates) digits += numeral[i];
    }
    return digits;
}

int prefix_base(std::string_view numeral) {
    if (numeral.size() < 2 || numeral[0] != '0') return 0;
    switch (numeral[1] | 0x20) {
        case 'b': return 2;
        case 'o': return 8;
        case 'x': return 16;
        default: return 0;
    }
}

}  // namespace

std::optional<__int128_t> parse_integer(std::string_view numeral, int64_t base) {
    const bool negative = take_sign(numeral);
    if (const int named = prefix_base(numeral); named != 0 && (base == 0 || base == named)) {
        base = named;
        numeral.remove_prefix(2);
    }
    if (base == 0) base = 10;
    if (numeral.empty() || base < 2 || base > kNoDigit) return std::nullopt;
    __int128_t number = 0;
    bool overflows = false;
    for (const char digit : without_underscores(numeral, base)) {
        if (digit_value(digit) >= base) return std::nullopt;
        overflows |= __builtin_mul_overflow(number, base, &number);
        overflows |= __builtin_add_overflow(number, digit_value(digit), &number);
    }
    if (overflows) fail("an integer passes the limit of 128 bits");
    return negative ? -number : number;
}

std::optional<double> parse_real(std::string_view numeral) {
    const bool negative = take_sign(numeral);
    if (numeral.starts_with('-') || numeral.ends_with(')')) return std::nullopt;
    const std::string digits = without_underscores(numeral, 10);
    double number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error == std::errc::invalid_argument || end != digits.data() + digits.size()) return std::nullopt;
    if (error == std::errc::result_out_of_range) number = digits.find('-') == std::string::npos ? HUGE_VAL : 0;
    return negative ? -number : number;
}

}  // namespace quern::jinja
