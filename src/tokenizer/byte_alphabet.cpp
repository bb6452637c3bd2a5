#include "tokenizer/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

struct ByteAlphabet {
    static constexpr int kInvisibleBytes = 68;

    std::array<char16_t, 256> letters{};
    std::array<int16_t, 256 + kInvisibleBytes> bytes{};  // by letter, -1 for none
};

// A byte that Latin-1 shows keeps its code. The others take the codes from 256 up, in order.
constexpr ByteAlphabet kByteAlphabet = [] {
    ByteAlphabet alphabet;
    alphabet.bytes.fill(-1);
    char16_t spare = 256;
    for (int16_t byte = 0; byte < 256; ++byte) {
        const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        alphabet.letters[byte] = visible ? static_cast<char16_t>(byte) : spare++;
        alphabet.bytes[alphabet.letters[byte]] = byte;
    }
    return alphabet;
}();

}  // namespace

void append_in_byte_alphabet(std::string& out, std::string_view bytes) {
    for (const char byte : bytes) {
        const char16_t letter = kByteAlphabet.letters[static_cast<unsigned char>(byte)];
        if (letter < 0x80) {
            out += byte;
        } else {
            append_utf8(out, letter);
        }
    }
}

std::optional<std::string> from_byte_alphabet(std::string_view spelling) {
    std::string bytes;
    for (size_t position = 0; position < spelling.size();) {
        const Character letter = character_at(spelling, position);
        if (letter.code >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[letter.code] < 0) return std::nullopt;
        bytes += static_cast<char>(kByteAlphabet.bytes[letter.code]);
        position += letter.size;
    }
    return bytes;
}

}  // namespace quern::tokenizer
