#include "engine/guide.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace quern {

std::optional<Guide> Guide::of(const ReplyPlan& plan, const ReplyVocabulary& vocabulary) {
    if (!plan.grammar && !plan.reasoning_budget) return std::nullopt;
    return Guide(plan, vocabulary);
}

Guide::Guide(const ReplyPlan& plan, ReplyVocabulary vocabulary)
    : vocabulary_(std::move(vocabulary)), parser_(plan.syntax), budget_(plan.reasoning_budget) {
    if (plan.grammar && !matcher_.emplace(plan.grammar, vocabulary_.trie()).accept(plan.syntax.begun))
        fail("the last message is to be continued, and does not start a reply of the form asked for; change either");
    if (budget_) close_ = plan.syntax.reasoning->close;
    close_reasoning_if_due();
}

std::span<const float> Guide::restrict(std::span<const float> logits, std::span<const Token> end_tokens) {
    if (!matcher_) return logits;
    constexpr size_t kBits = 64;
    const std::span<const uint64_t> allowed = matcher_->allowed_tokens();
    restricted_.assign(logits.size(), -HUGE_VALF);
    for (size_t first = 0; first < std::min(logits.size(), kBits * allowed.size()); first += kBits) {
        const size_t count = std::min(kBits, logits.size() - first);
        uint64_t bits = allowed[first / kBits];
        if (bits == UINT64_MAX) {
            std::copy_n(&logits[first], count, &restricted_[first]);
            continue;
        }
        for (; bits != 0 && std::cmp_less(std::countr_zero(bits), count); bits &= bits - 1)
            restricted_[first + std::countr_zero(bits)] = logits[first + std::countr_zero(bits)];
    }
    for (const Token token : end_tokens) {
        if (std::cmp_less(token, logits.size()))
            restricted_[token] = matcher_->is_complete() ? logits[token] : -HUGE_VALF;
    }
    if (std::ranges::all_of(restricted_, [](float logit) { return logit == -HUGE_VALF; }))
        fail("the model has no token with which to go on in the form asked for; allow other text");
    return restricted_;
}

void Guide::accept(Token token) {
    const std::string bytes = vocabulary_.bytes_of(token);
    if (matcher_ && !matcher_->accept(bytes))
        fail("the reasoning cannot be ended in the form asked for; leave out its budget");
    if (!budget_) return;
    if (!forced_.empty()) {
        forced_.pop_front();
    } else if (parser_.is_reasoning()) {
        --*budget_;
    }
    std::vector<ReplyPiece> unused;
    parser_.push(bytes, unused);
    close_reasoning_if_due();
}

void Guide::close_reasoning_if_due() {
    if (!budget_ || *budget_ > 0 || !forced_.empty() || !parser_.is_reasoning()) return;
    const std::vector<Token> tokens = vocabulary_.tokenizer().encode(close_);
    forced_.assign(tokens.begin(), tokens.end());
}

}  // namespace quern
