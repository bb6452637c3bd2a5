#include "tokenizer/vocabulary.h"

#include <array>
#include <charconv>

#include "base/checked.h"

namespace quern::tokenizer {

namespace {

uint64_t hash_of(std::string_view spelling) { return std::hash<std::string_view>{}(spelling); }

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string_view> spellings, std::string_view origin)
    : index_(spellings.size()) {
    if (spellings.empty()) fail("{} has an empty vocabulary; correct the file or fetch it again", origin);
    const std::string what = fmt::format("the vocabulary's size in {}", origin);
    const auto count = checked_cast<Token>(spellings.size(), what);
    size_t letter_count = 0;
    for (const std::string_view text : spellings) letter_count += text.size();
    letters_.reserve(checked_cast<uint32_t>(letter_count, what));
    starts_.reserve(spellings.size() + 1);
    kinds_.reserve(spellings.size());

    starts_.push_back(0);
    for (Token token = 0; token < count; ++token) {
        const std::string_view text = spellings[token];
        letters_ += text;
        starts_.push_back(static_cast<uint32_t>(letters_.size()));
        kinds_.push_back(text.empty() ? TokenKind::Unused : TokenKind::Normal);
        const auto is_match = [&](Token other) { return spelling(other) == text; };
        if (!text.empty()) index_.insert(hash_of(text), is_match, token);
    }
}

Token Vocabulary::find(std::string_view spelling) const {
    return index_.find(hash_of(spelling), [&](Token token) { return this->spelling(token) == spelling; });
}

Token Vocabulary::find_text(std::string_view spelling) const {
    const Token token = find(spelling);
    const bool is_text = token != kNoToken && (kind(token) == TokenKind::Normal || kind(token) == TokenKind::Added);
    return is_text ? token : kNoToken;
}

bool Vocabulary::append_byte_tokens(std::string_view bytes, std::vector<Token>& tokens) const {
    constexpr std::string_view kDigits = "0123456789ABCDEF";
    const size_t old_size = tokens.size();
    for (const char byte : bytes) {
        const std::array name = {'<', '0', 'x', kDigits[(byte >> 4) & 15], kDigits[byte & 15], '>'};
        tokens.push_back(find_text({name.data(), name.size()}));
        if (tokens.back() == kNoToken) {
            tokens.resize(old_size);
            return false;
        }
    }
    return true;
}

std::optional<char> parse_byte_token(std::string_view spelling) {
    if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return std::nullopt;
    unsigned char byte = 0;
    if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
    return static_cast<char>(byte);
}

}  // namespace quern::tokenizer
