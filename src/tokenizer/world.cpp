#include "tokenizer/world.h"

#include <algorithm>
#include <charconv>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

/// In a Python str, \xe9 is a code point and takes two bytes. In bytes it is one.
enum class Literal { Bytes, Str };

std::optional<uint32_t> parse_number(std::string_view digits, int base) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

size_t hex_digits_after(char letter, Literal literal) {
    if (letter == 'x') return 2;
    if (literal == Literal::Bytes) return 0;
    return letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
}

/// Knows the escapes that Python's `repr` writes. Empty if one is malformed.
std::optional<std::string> unescape(std::string_view text, Literal literal) {
    std::string bytes;
    for (size_t at = 0; at < text.size(); ++at) {
        if (text[at] != '\\') {
            bytes += text[at];
            continue;
        }
        if (++at == text.size()) return std::nullopt;
        const char letter = text[at];
        const size_t digits = hex_digits_after(letter, literal);
        if (digits == 0) {
            bytes += letter == 't' ? '\t' : letter == 'n' ? '\n' : letter == 'r' ? '\r' : letter;
            continue;
        }
        const std::optional<uint32_t> code = parse_number(text.substr(at + 1, digits), 16);
        at += digits;
        if (!code || at >= text.size() || *code >= Character::kInvalid) return std::nullopt;
        literal == Literal::Str ? append_utf8(bytes, *code) : bytes.push_back(static_cast<char>(*code));
    }
    return bytes;
}

/// A line is the id, a str or bytes literal, and the size in bytes: `261 '\n\n' 2`.
std::optional<std::string> parse_line(std::string_view line, size_t id) {
    const size_t first_space = line.find(' ');
    const size_t last_space = line.rfind(' ');
    if (first_space == last_space || parse_number(line.substr(0, first_space), 10) != id) return std::nullopt;

    std::string_view quoted = line.substr(first_space + 1, last_space - first_space - 1);
    const Literal literal = quoted.starts_with('b') ? Literal::Bytes : Literal::Str;
    if (literal == Literal::Bytes) quoted.remove_prefix(1);
    if (quoted.size() < 3 || (quoted[0] != '\'' && quoted[0] != '"') || quoted.back() != quoted[0]) return std::nullopt;

    std::optional<std::string> bytes = unescape(quoted.substr(1, quoted.size() - 2), literal);
    if (!bytes || parse_number(line.substr(last_space + 1), 10) != bytes->size()) return std::nullopt;
    return bytes;
}

}  // namespace

std::vector<std::string> read_world_vocabulary(const std::filesystem::path& path) {
    const std::string file = read_file(path);
    std::vector<std::string> tokens;
    for (std::string_view rest = without_byte_order_mark(file, path.string()); !rest.empty();) {
        const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
        std::optional<std::string> token = parse_line(line, tokens.size() + 1);
        if (!token) {
            fail("{} has {} where token {} should be, with its text and size; correct the file or fetch it again",
                 path.string(), quote(line), tokens.size() + 1);
        }
        tokens.push_back(*std::move(token));
        rest.remove_prefix(std::min(rest.find_first_not_of("\r\n", line.size()), rest.size()));
    }
    if (tokens.empty()) fail("{} is empty; fetch it again", path.string());
    return tokens;
}

std::string unescape_world_token(std::string_view escaped, std::string_view origin) {
    std::optional<std::string> bytes = unescape(escaped, Literal::Bytes);
    if (!bytes) fail("{} has a malformed escape in the token {}; convert the model again", origin, quote(escaped));
    return *std::move(bytes);
}

std::string escape_world_token(std::string_view bytes) {
    std::string escaped;
    for (const char byte : bytes) {
        const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\\';
        const size_t named = std::string_view("\t\n\r\\").find(byte);
        escaped += is_plain                          ? std::string(1, byte)
                   : named != std::string_view::npos ? std::string{'\\', "tnr\\"[named]}
                                                     : fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
    return escaped;
}

void finish_world_pipeline(Pipeline& pipeline, std::string_view origin) {
    pipeline.word_model = make_greedy_match(pipeline.vocabulary, origin);
    pipeline.decoding.leading_space = Decoding::LeadingSpace::DropOne;  // a prompt stops short of it: "Assistant:"
    pipeline.end_tokens.push_back(kWorldBoundary);
    if (const Token separator = pipeline.vocabulary.find_text(kWorldTurnSeparator); separator != kNoToken) {
        pipeline.turn_separator = separator;
        pipeline.end_tokens.push_back(separator);
    }
}

}  // namespace quern::tokenizer
