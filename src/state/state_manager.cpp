#include "state/state_manager.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace quern {

namespace {

int missing_pages(const StateManager::Growth& growth) {
    const int needed = divide_up(growth.sequence->length() + growth.tokens, kPagePositions);
    return std::max(0, needed - static_cast<int>(growth.sequence->pages().size()));
}

}  // namespace

void Sequence::commit(std::span<const Token> tokens) {
    QUERN_ASSERT(tokens_.size() + tokens.size() <= pages_.size() * kPagePositions);
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Sequence::truncate(int length) {
    QUERN_ASSERT(length >= 0 && length <= this->length());
    tokens_.resize(length);
    while (std::cmp_greater(pages_.size(), divide_up(length, kPagePositions))) {
        manager_->pool_.give_back(pages_.back());
        pages_.pop_back();
    }
}

bool StateManager::reserve(std::span<const Growth> growths) {
    int64_t missing = 0;
    for (const Growth& growth : growths) missing += missing_pages(growth);
    if (missing > pool_.available()) return false;
    for (const Growth& growth : growths) {
        QUERN_ASSERT(growth.sequence->manager_ == this);
        while (missing_pages(growth) > 0) growth.sequence->pages_.push_back(pool_.take());
    }
    return true;
}

}  // namespace quern
