#include "tokenizer/tokenizer.h"

#include <algorithm>

#include "tokenizer/marks.h"
#include "tokenizer/pipeline.h"

namespace quern {

namespace tokenizer {

namespace {

void encode_between_raw_tokens(const Pipeline& pipeline, MarkedText text, bool starts_input,
                               std::vector<Token>& tokens) {
    const MarkedText normalized = pipeline.normalizer.apply(std::move(text));
    for (const auto& [range, token] : pipeline.normalized_tokens.split(normalized)) {
        if (token != kNoToken) {
            tokens.push_back(token);
        } else {
            const Words words = pipeline.pre_tokenizer.apply(
                normalized.text.substr(range.begin, range.end - range.begin), starts_input && range.begin == 0);
            pipeline.word_model->encode(words, pipeline.vocabulary, tokens);
        }
    }
}

}  // namespace

}  // namespace tokenizer

Tokenizer::Tokenizer(tokenizer::Pipeline pipeline) {
    const auto shared = std::make_shared<tokenizer::Pipeline>(std::move(pipeline));
    pipeline_ = shared;
    std::vector<Token>& ends = shared->end_tokens;
    if (const std::optional<Token> token = eos()) ends.push_back(*token);
    for (const Token token : find_end_of_turn_tokens(shared->vocabulary)) ends.push_back(token);
    std::ranges::sort(ends);
    ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
}

std::vector<Token> Tokenizer::encode(std::string_view text) const { return encode(MarkedText{std::string(text), {}}); }

std::vector<Token> Tokenizer::encode(const MarkedText& text) const {
    std::vector<Token> tokens;
    for (const auto& [range, token] : pipeline_->raw_tokens.split(text)) {
        if (token != tokenizer::kNoToken) {
            tokens.push_back(token);
        } else {
            tokenizer::encode_between_raw_tokens(*pipeline_, tokenizer::slice(text, range), range.begin == 0, tokens);
        }
    }
    return tokens;
}

std::vector<Token> Tokenizer::with_specials(std::vector<Token> ids) const {
    ids.insert(ids.begin(), pipeline_->prefix.begin(), pipeline_->prefix.end());
    ids.insert(ids.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
    return ids;
}

size_t Tokenizer::prefix_size() const { return pipeline_->prefix.size(); }

const std::vector<Token>& Tokenizer::between_texts() const { return pipeline_->between; }

int Tokenizer::size() const { return pipeline_->vocabulary.size(); }

std::optional<Token> Tokenizer::bos() const { return find_named(*pipeline_, "bos_token"); }

std::optional<Token> Tokenizer::eos() const { return find_named(*pipeline_, "eos_token"); }

const std::vector<Token>& Tokenizer::end_tokens() const { return pipeline_->end_tokens; }

std::optional<Token> Tokenizer::turn_separator() const { return pipeline_->turn_separator; }

bool Tokenizer::is_control(Token token) const {
    return pipeline_->vocabulary.contains(token) && pipeline_->vocabulary.kind(token) == tokenizer::TokenKind::Control;
}

const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return pipeline_->named_tokens; }

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
    const Token token = pipeline_->vocabulary.find(spelling);
    return token == tokenizer::kNoToken ? std::nullopt : std::optional(token);
}

std::string Tokenizer::bytes_of(Token token) const {
    return pipeline_->vocabulary.contains(token) ? decode(*pipeline_, token) : std::string();
}

}  // namespace quern
