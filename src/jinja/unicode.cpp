#include "jinja/unicode.h"

#include <utf8proc.h>

#include <array>
#include <vector>

namespace quern::jinja {

namespace {

bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

/// The letters that a ligature such as "ﬁ" or "ß" stands for, or else the character itself.
std::vector<int32_t> spell_out(int32_t code) {
    if (code < 0x80 || is_upper(code)) return {code};
    std::array<int32_t, 4> folded{};
    const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
    if (count < 2 || count > std::ssize(folded)) return {code};
    return {folded.begin(), folded.begin() + count};
}

}  // namespace

Character character_at(std::string_view bytes, size_t begin) {
    const auto* start = reinterpret_cast<const uint8_t*>(bytes.data()) + begin;
    if (*start < 0x80) return {*start, begin, begin + 1};
    int32_t code = 0;
    const auto size = utf8proc_iterate(start, static_cast<utf8proc_ssize_t>(bytes.size() - begin), &code);
    return size > 0 ? Character{code, begin, begin + size} : Character{Character::kInvalid, begin, begin + 1};
}

Character character_before(std::string_view bytes, size_t end) {
    for (size_t size = 1; size <= 4 && size <= end; ++size) {
        const Character candidate = character_at(bytes, end - size);
        if (candidate.code != Character::kInvalid && candidate.end == end) return candidate;
    }
    return {Character::kInvalid, end - 1, end};
}

bool is_scalar_value(int64_t code) { return code >= 0 && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF); }

std::string encode_utf8(int32_t code) {
    std::array<uint8_t, 4> bytes{};
    return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(int32_t code) {
    if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

bool is_printable(int32_t code) {
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}
bool is_letter(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_numeric(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_alphanumeric(int32_t code) { return is_letter(code) || is_numeric(code); }
bool is_lower(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_cased(int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

bool is_digit(int32_t code) {
    if (is_decimal(code)) return true;
    // Raised, lowered and circled digits decompose to one decimal digit.
    std::array<int32_t, 1> plain{};
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
    return is_numeric(code) && utf8proc_decompose_char(code, plain.data(), 1, options, nullptr) == 1 &&
           is_decimal(plain[0]);
}

int decimal_value(int32_t code) {
    // Unicode assigns decimal digits in runs of ten that start at zero.
    int32_t first = code;
    while (is_decimal(first - 1)) --first;
    return (code - first) % 10;
}

std::string upper_case_of(int32_t code) {
    std::string upper;
    for (const int32_t letter : spell_out(code)) upper += encode_utf8(utf8proc_toupper(letter));
    return upper;
}

std::string lower_case_of(int32_t code) {
    constexpr int32_t kCapitalIWithDot = 0x130;
    return code == kCapitalIWithDot ? "i\u0307" : encode_utf8(utf8proc_tolower(code));
}

std::string title_case_of(int32_t code) {
    std::string title;
    for (const int32_t letter : spell_out(code))
        title += encode_utf8(title.empty() ? utf8proc_totitle(letter) : letter);
    return title;
}

}  // namespace quern::jinja
