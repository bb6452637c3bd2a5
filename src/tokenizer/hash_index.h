#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace quern::tokenizer {

/// A hash table of positions in an array that its owner keeps, so a slot is four bytes and nothing is allocated per
/// entry. `is_match(position)` says whether the entry there has the key in question.
class HashIndex {
public:
    static constexpr int32_t kAbsent = -1;

    /// Holds up to `capacity` entries, and is then at most two-thirds full.
    explicit HashIndex(size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 2), kAbsent) {}

    template <class IsMatch>
    int32_t find(uint64_t hash, IsMatch is_match) const {
        return slots_[slot_of(hash, is_match)];
    }

    /// Replaces an entry with the same key.
    template <class IsMatch>
    void insert(uint64_t hash, IsMatch is_match, int32_t position) {
        slots_[slot_of(hash, is_match)] = position;
    }

private:
    template <class IsMatch>
    size_t slot_of(uint64_t hash, IsMatch is_match) const {
        constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
        size_t slot = (hash * kGoldenRatio) >> (64 - std::countr_zero(slots_.size()));
        while (slots_[slot] != kAbsent && !is_match(slots_[slot])) slot = (slot + 1) & (slots_.size() - 1);
        return slot;
    }

    std::vector<int32_t> slots_;
};

}  // namespace quern::tokenizer
