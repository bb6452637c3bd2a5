#include "tokenizer/text_stream.h"

#include <utility>

#include "tokenizer/pipeline.h"
#include "tokenizer/unicode.h"

namespace quern {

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
