#include "tokenizer/pipeline.h"

#include "tokenizer/byte_alphabet.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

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

std::optional<Token> find_named(const Pipeline& pipeline, const std::string& name) {
    const auto entry = pipeline.named_tokens.find(name);
    const Token token = entry == pipeline.named_tokens.end() ? kNoToken : pipeline.vocabulary.find(entry->second);
    return token == kNoToken ? std::nullopt : std::optional(token);
}

std::vector<Token> find_end_of_turn_tokens(const Vocabulary& vocabulary) {
    constexpr std::string_view kSpellings[] = {"<|endoftext|>",
                                               "<|end_of_text|>",
                                               "<|im_end|>",
                                               "<|eot_id|>",
                                               "<|eom_id|>",
                                               "<|eot|>",
                                               "<|eom|>",
                                               "<|end|>",
                                               "<|return|>",
                                               "<|call|>",
                                               "<end_of_turn>",
                                               "<eos>",
                                               "<turn|>",
                                               "<|tool_response>",
                                               "<end_of_utterance>",
                                               "<seed:eos>",
                                               "<EOT>",
                                               "<|EOT|>",
                                               "[EOT]",
                                               "[EOS]",
                                               "[e~[",
                                               "<｜end▁of▁sentence｜>",
                                               "<|END_OF_TURN_TOKEN|>"};
    // In the Harmony format <|end|> closes one message of a reply, and <|return|> the reply.
    const bool is_harmony = vocabulary.find("<|return|>") != kNoToken;
    std::vector<Token> tokens;
    for (const std::string_view spelling : kSpellings) {
        const Token token = vocabulary.find(spelling);
        if (token == kNoToken || (is_harmony && spelling == "<|end|>")) continue;
        const TokenKind kind = vocabulary.kind(token);
        if (kind == TokenKind::Control || kind == TokenKind::Added) tokens.push_back(token);
    }
    // Where it is not a control token, this one is an HTML tag.
    const Token closing_s = vocabulary.find("</s>");
    if (closing_s != kNoToken && vocabulary.kind(closing_s) == TokenKind::Control) tokens.push_back(closing_s);
    return tokens;
}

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

}  // namespace quern::tokenizer
