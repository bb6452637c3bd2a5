#include "engine/reply_vocabulary.h"

#include <algorithm>
#include <mutex>

namespace quern {

struct ReplyVocabulary::Parts {
    explicit Parts(Tokenizer own) : tokenizer(std::move(own)) {}

    Tokenizer tokenizer;
    std::vector<Token> spelled;
    std::once_flag once;
    std::shared_ptr<const grammar::TokenTrie> trie;
};

ReplyVocabulary::ReplyVocabulary(Tokenizer tokenizer, std::span<const std::string> markers)
    : parts_(std::make_shared<Parts>(std::move(tokenizer))) {
    for (const std::string& marker : markers) {
        for (const Token token : parts_->tokenizer.encode(marker)) {
            const bool is_new = parts_->tokenizer.is_control(token) && !is_spelled(token);
            // A tokenizer that lacks some of a marker's characters gives its token for the unknown.
            if (is_new && marker.find(parts_->tokenizer.bytes_of(token)) != std::string::npos)
                parts_->spelled.push_back(token);
        }
    }
}

const Tokenizer& ReplyVocabulary::tokenizer() const { return parts_->tokenizer; }

bool ReplyVocabulary::is_spelled(Token token) const { return std::ranges::count(parts_->spelled, token) > 0; }

std::string ReplyVocabulary::bytes_of(Token token) const {
    const bool is_silent = token >= tokenizer().size() || (tokenizer().is_control(token) && !is_spelled(token));
    return is_silent ? "" : tokenizer().bytes_of(token);
}

std::shared_ptr<const grammar::TokenTrie> ReplyVocabulary::trie() const {
    std::call_once(parts_->once, [&] { parts_->trie = grammar::make_token_trie(parts_->tokenizer, parts_->spelled); });
    return parts_->trie;
}

}  // namespace quern
