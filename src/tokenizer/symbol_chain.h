#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/checked.h"
#include "tokenizer/vocabulary.h"

namespace quern::tokenizer {

/// What two neighbours would become. The lowest rank goes first, and the leftmost pair among equals.
struct Pairing {
    uint32_t rank = 0;
    Token result = kNoToken;  ///< kNoToken if they do not merge.
};

/// A word as a linked list of symbols that merge with their neighbours, in O(n log n) however long it is.
class SymbolChain {
public:
    struct Symbol {
        Token token;
        int32_t previous;  ///< Positions in the chain as it was before any merge.
        int32_t next;
        Pairing with_next;
    };

    void clear() { symbols_.clear(); }

    void append(Token token) {
        const auto next = checked_cast<int32_t>(symbols_.size() + 1, "the length of a word");
        symbols_.push_back({token, next - 2, next, {}});
    }

    /// Merges until no pair is left. `pair(position, left, right)` gives the Pairing of two neighbours.
    template <class Pair>
    void merge(Pair pair) {
        for (int32_t position = 0; position < end(); ++position) offer(position, pair);
        while (!queue_.empty()) {
            std::ranges::pop_heap(queue_, std::greater{});
            const uint64_t entry = queue_.back();
            queue_.pop_back();
            const auto position = static_cast<int32_t>(entry & UINT32_MAX);
            Symbol& left = symbols_[position];
            // An entry stays in the queue when a merge beside it changes its pair.
            if (left.with_next.result == kNoToken || left.with_next.rank != entry >> 32) continue;

            Symbol& right = symbols_[left.next];
            left.token = left.with_next.result;
            left.next = right.next;
            right.with_next = {};
            if (left.next < end()) symbols_[left.next].previous = position;
            if (left.previous >= 0) offer(left.previous, pair);
            offer(position, pair);
        }
    }

    template <class Visit>
    void for_each(Visit visit) const {
        for (int32_t position = 0; position < end(); position = symbols_[position].next) {
            visit(position, symbols_[position]);
        }
    }

private:
    int32_t end() const { return static_cast<int32_t>(symbols_.size()); }

    template <class Pair>
    void offer(int32_t position, Pair pair) {
        Symbol& left = symbols_[position];
        left.with_next = left.next < end() ? pair(position, left, symbols_[left.next]) : Pairing{};
        if (left.with_next.result == kNoToken) return;
        queue_.push_back(uint64_t{left.with_next.rank} << 32 | static_cast<uint32_t>(position));
        std::ranges::push_heap(queue_, std::greater{});
    }

    std::vector<Symbol> symbols_;
    std::vector<uint64_t> queue_;  // a heap of rank, then position
};

}  // namespace quern::tokenizer
