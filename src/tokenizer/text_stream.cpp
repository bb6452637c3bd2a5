#include "tokenizer/text_stream.h"

#include <utility>

#include "tokenizer/pipeline.h"
#include "tokenizer/unicode.h"

namespace quern {

namespace tokenizer {

namespace {

std::string with_space_before(const Decoding& decoding, std::string_view spelling) {
    const std::string& mark = decoding.continuation_mark;
    if (!mark.empty() && spelling.starts_with(mark)) return std::string(spelling.substr(mark.size()));
    for (const std::string_view start : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
        if (decoding.closes_up_punctuation && spelling.starts_with(start)) return std::string(spelling);
    }
    return std::string(" ").append(spelling);
}

}  // namespace

std::string decode(const Pipeline& pipeline, Token token) {
    const Decoding& decoding = pipeline.decoding;
    const auto normalized = decoding.normalized_spellings.find(token);
    const std::string_view spelling = normalized != decoding.normalized_spellings.end()
                                          ? std::string_view(normalized->second)
                                          : pipeline.vocabulary.spelling(token);
    const TokenKind kind = pipeline.vocabulary.kind(token);
    if (kind == TokenKind::Unused) return {};
    if (kind == TokenKind::Control) return std::string(spelling);
    if (decoding.byte_alphabet) {
        // Added tokens are plain text, which can look like the byte alphabet: "ü" is not the byte 0xFC.
        const std::optional<std::string> bytes = from_byte_alphabet(spelling);
        return bytes && (kind == TokenKind::Normal || is_valid_utf8(*bytes)) ? *bytes : std::string(spelling);
    }
    const std::optional<char> byte = decoding.byte_tokens ? parse_byte_token(spelling) : std::nullopt;
    if (byte) return {*byte};
    if (decoding.space_before_each) return with_space_before(decoding, spelling);
    if (decoding.space_mark.empty()) return std::string(spelling);
    std::string text;
    append_replacing(text, spelling, decoding.space_mark, " ");
    return text;
}

}  // namespace tokenizer

namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

void drop_leading_space(std::string& bytes, tokenizer::Decoding::LeadingSpace rule) {
    using enum tokenizer::Decoding::LeadingSpace;
    if (rule == DropOne && bytes.starts_with(' ')) bytes.erase(0, 1);
    if (rule == DropAllInFirstToken) std::erase(bytes, ' ');
}

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, Start start)
    : pipeline_(tokenizer.pipeline_), at_start_(start == Start::Text) {}

std::string TextStream::push(Token token, bool is_spelled) {
    const tokenizer::Vocabulary& vocabulary = pipeline_->vocabulary;
    if (!vocabulary.contains(token) || (vocabulary.kind(token) == tokenizer::TokenKind::Control && !is_spelled))
        return {};
    std::string bytes = decode(*pipeline_, token);
    if (!bytes.empty() && std::exchange(at_start_, false)) drop_leading_space(bytes, pipeline_->decoding.leading_space);
    held_ += bytes;

    std::string text;
    size_t position = 0;
    while (position < held_.size()) {
        const tokenizer::Character character = tokenizer::character_at(held_, position);
        if (character.code == tokenizer::Character::kUnfinished) break;
        text += character.valid() ? std::string_view(held_).substr(position, character.size) : kReplacementCharacter;
        position += character.size;
    }
    held_.erase(0, position);
    return text;
}

std::string TextStream::finish() { return std::string(std::exchange(held_, {}).empty() ? "" : kReplacementCharacter); }

}  // namespace quern
