#pragma once

#include <deque>
#include <optional>

#include "chat/reply_plan.h"
#include "engine/reply_vocabulary.h"

namespace quern {

/// Holds a generation to its grammar, and its reasoning to its budget.
class Guide {
public:
    /// Empty if the plan has neither. Refuses a begun reply that the grammar rules out.
    static std::optional<Guide> of(const ReplyPlan& plan, const ReplyVocabulary& vocabulary);

    bool has_grammar() const { return matcher_.has_value(); }
    /// The next token, if there is no choice.
    std::optional<Token> forced() const { return forced_.empty() ? std::nullopt : std::optional(forced_.front()); }
    /// With minus infinity for each token that cannot come next. They last until the next call.
    std::span<const float> restrict(std::span<const float> logits, std::span<const Token> end_tokens);
    /// Any token but one that ends the reply.
    void accept(Token token);

private:
    Guide(const ReplyPlan& plan, ReplyVocabulary vocabulary);
    void close_reasoning_if_due();

    ReplyVocabulary vocabulary_;
    std::optional<grammar::Matcher> matcher_;
    std::vector<float> restricted_;

    ReplyParser parser_;
    std::optional<int> budget_;  // what is left of it
    std::string close_;
    std::deque<Token> forced_;
};

}  // namespace quern
