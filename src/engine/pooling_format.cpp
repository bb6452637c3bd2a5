#include "engine/pooling_format.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pooler.h"
#include "tokenizer/text_stream.h"

namespace quern {

namespace {

/// The shorter keeps up to half of the room, and the longer takes the rest.
void cut_to_fit(std::vector<Token>& first, std::vector<Token>& second, int64_t room) {
    room = std::max<int64_t>(room, 0);
    const bool first_is_longer = first.size() > second.size();
    std::vector<Token>& shorter = first_is_longer ? second : first;
    std::vector<Token>& longer = first_is_longer ? first : second;
    shorter.resize(std::min(std::ssize(shorter), room / 2));
    longer.resize(std::min(std::ssize(longer), room - std::ssize(shorter)));
}

std::string spell(const Tokenizer& tokenizer, std::span<const Token> tokens) {
    TextStream stream(tokenizer, TextStream::Start::Text);
    std::string text;
    for (const Token token : tokens) text += stream.push(token, /*is_spelled=*/true);
    return text;
}

}  // namespace

PoolingFormat::PoolingFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const Pooling& pooling)
    : tokenizer_(std::move(tokenizer)),
      ranks_(pooling.kind == Pooling::Kind::Rank),
      pair_template_(checkpoint.settings.find<std::string>("tokenizer.chat_template.rerank").value_or("")) {}

void PoolingFormat::require_embeddings() const {
    if (ranks_)
        fail("this model ranks texts, and gives no embeddings; use it with /v1/rerank or 'quern embed --query'");
}

PoolingInput PoolingFormat::of_text(const std::string& text, std::optional<int> limit) const {
    std::vector<Token> tokens = tokenizer_.encode(text);
    if (std::vector<Token> none; limit) cut_to_fit(none, tokens, *limit - std::ssize(tokenizer_.with_specials({})));
    return {tokenizer_.with_specials(std::move(tokens))};
}

void PoolingFormat::truncate(std::vector<Token>& tokens, int limit) const {
    if (std::ssize(tokens) <= limit) return;
    const std::vector<Token> specials = tokenizer_.with_specials({});
    const auto closing =
        std::min<int64_t>(std::ssize(specials) - static_cast<int64_t>(tokenizer_.prefix_size()), limit);
    const int64_t kept = std::equal(specials.end() - closing, specials.end(), tokens.end() - closing) ? closing : 0;
    tokens.erase(tokens.begin() + limit - kept, tokens.end() - kept);
}

std::vector<Token> PoolingFormat::fill_template(const std::string& query, const std::string& document) const {
    MarkedText filled;
    for (std::string_view rest = pair_template_; !rest.empty();) {
        const std::string* text = rest.starts_with("{query}")      ? &query
                                  : rest.starts_with("{document}") ? &document
                                                                   : nullptr;
        if (text != nullptr && !text->empty())
            filled.from_input.push_back({filled.text.size(), filled.text.size() + text->size()});
        filled.text += text != nullptr ? *text : rest.substr(0, 1);
        rest.remove_prefix(text != nullptr ? rest.find('}') + 1 : 1);
    }
    return tokenizer_.encode(filled);
}

PoolingInput PoolingFormat::of_pair(const std::string& query, const std::string& document,
                                    std::optional<int> limit) const {
    std::vector<Token> first = tokenizer_.encode(query);
    std::vector<Token> second = tokenizer_.encode(document);
    if (!pair_template_.empty()) {
        std::vector<Token> tokens = fill_template(query, document);
        // Tokens can form across the template's seams, so one cut may not be enough.
        while (limit && std::ssize(tokens) > *limit && !(first.empty() && second.empty())) {
            cut_to_fit(first, second, std::ssize(first) + std::ssize(second) - (std::ssize(tokens) - *limit));
            tokens = fill_template(spell(tokenizer_, first), spell(tokenizer_, second));
        }
        return {std::move(tokens)};
    }
    const std::vector<Token>& between = tokenizer_.between_texts();
    if (limit) cut_to_fit(first, second, *limit - std::ssize(tokenizer_.with_specials(between)));
    first.insert(first.end(), between.begin(), between.end());
    const auto second_text = static_cast<int>(tokenizer_.prefix_size() + first.size());
    first.insert(first.end(), second.begin(), second.end());
    return {tokenizer_.with_specials(std::move(first)), second_text};
}

std::vector<PoolingInput> PoolingFormat::for_ranking(const std::string& query, std::span<const std::string> documents,
                                                     std::optional<int> limit) const {
    std::vector<PoolingInput> inputs;
    for (const std::string& document : documents)
        inputs.push_back(ranks_ ? of_pair(query, document, limit) : of_text(document, limit));
    if (!ranks_) inputs.push_back(of_text(query, limit));
    return inputs;
}

std::vector<float> PoolingFormat::scores(std::span<const std::vector<float>> pooled) const {
    std::vector<float> scores;
    for (const std::vector<float>& document : pooled.first(pooled.size() - (ranks_ ? 0 : 1)))
        scores.push_back(ranks_ ? document.front() : cosine(document, pooled.back()));
    return scores;
}

}  // namespace quern
