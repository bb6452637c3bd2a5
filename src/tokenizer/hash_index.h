#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace quern::tokenizer {

/// A hash table of positions in an array that its owner keeps, so a slot is four bytes and nothing is allocated per
/// entry. `is_match(position)` says whether the entry there has the key in question. That reads scattered memory, so
/// the bits of a slot that a position leaves free hold more of the hash, which rules out nearly all other keys.
class HashIndex {
public:
    static constexpr int32_t kAbsent = -1;

    /// Holds positions below `capacity`, and is then at most two-thirds full.
    explicit HashIndex(size_t capacity = 0)
        : slots_(std::bit_ceil(capacity + capacity / 2 + 2), kEmpty),
          position_mask_(static_cast<uint32_t>(std::bit_ceil(capacity + 1) - 1)),
          spare_hash_bits_(64 - std::countr_zero(slots_.size())) {}

    template <class IsMatch>
    int32_t find(uint64_t hash, IsMatch is_match) const {
        const uint32_t held = slots_[slot_of(hash, is_match)];
        return held == kEmpty ? kAbsent : position_in(held);
    }

    /// Replaces an entry with the same key.
    template <class IsMatch>
    void insert(uint64_t hash, IsMatch is_match, int32_t position) {
        slots_[slot_of(hash, is_match)] = tag_of(hash) | static_cast<uint32_t>(position);
    }

private:
    static constexpr uint32_t kEmpty = UINT32_MAX;  // no position fills its bits with ones
    static constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

    int32_t position_in(uint32_t held) const { return static_cast<int32_t>(held & position_mask_); }
    /// The bits just below those that choose the slot.
    uint32_t tag_of(uint64_t hash) const {
        return static_cast<uint32_t>(hash * kGoldenRatio >> (spare_hash_bits_ - 32)) & ~position_mask_;
    }

    template <class IsMatch>
    size_t slot_of(uint64_t hash, IsMatch is_match) const {
        const uint32_t tag = tag_of(hash);
        for (size_t slot = hash * kGoldenRatio >> spare_hash_bits_;; slot = (slot + 1) & (slots_.size() - 1)) {
            const uint32_t held = slots_[slot];
            if (held == kEmpty || ((held & ~position_mask_) == tag && is_match(position_in(held)))) return slot;
        }
    }

    std::vector<uint32_t> slots_;
    uint32_t position_mask_;
    int spare_hash_bits_;
};

}  // namespace quern::tokenizer
