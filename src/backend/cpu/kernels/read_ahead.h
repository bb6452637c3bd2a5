// Asking memory for weights before they are needed.
#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// Fetches up to four streams of memory at once, a few lines of each at a step. A kernel steps it at the pace at
/// which it reads, and may itself read the streams in far longer turns.
template <class V>
class ReadAhead {
public:
    /// For a kernel that reads `turn_bytes` of each stream in turn, from `first` on, and goes over each turn's bytes
    /// `passes` times.
    [[gnu::always_inline]] ReadAhead(std::span<const std::byte* const> streams, size_t first, size_t turn_bytes,
                                     int passes = 1) {
        // With fewer streams than slots, several slots take a stream's lines by turns.
        const size_t count = streams.size();
        const size_t slots_each = count > 2 ? 1 : count > 1 ? 2 : 4;
        line_stride_ = kLine * slots_each;
        pace_ = kUnit * slots_each / kSlots / passes;
        size_t start = first + turn_bytes + kLinesToL1 * line_stride_;
        for (size_t slot = 0, stream = 0; slot < kSlots; ++slot) {
            slots_[slot] = streams[stream] + start;
            if (++stream == count) {
                stream = 0;
                start += kLine;
            }
        }
    }

    /// Every line is asked for, since one that is left out costs a whole trip to memory. It may come first to L2,
    /// which can wait for many more at once than L1 can.
    template <size_t kBytes>
    [[gnu::always_inline]] void step() {
        constexpr int kIntoL2 = 2;
        QUERN_UNROLL
        for (size_t line = 0; line * kLine * kSlots < kBytes; ++line) {
            const size_t offset = progress_ / kUnit + line * line_stride_;
            QUERN_UNROLL
            for (const std::byte* slot : slots_) {
                if constexpr (V::kFetchesThroughL2)
                    __builtin_prefetch(slot + offset + kLinesToL2 * line_stride_, 0, kIntoL2);
                __builtin_prefetch(slot + offset);
            }
        }
        progress_ += kBytes * pace_;
    }

private:
    static constexpr size_t kLine = 64;
    static constexpr size_t kSlots = kBandStrips;
    // For each slot, how far a request for L1 is ahead of the next turn, and one for L2 ahead of that.
    static constexpr size_t kLinesToL1 = 4;
    static constexpr size_t kLinesToL2 = 64;
    static constexpr size_t kUnit = 1 << 16;  // the pace and the progress are in fixed point

    std::array<const std::byte*, kSlots> slots_;
    size_t line_stride_;
    size_t pace_;
    size_t progress_ = 0;
};

/// For what is in the cache already.
struct NoReadAhead {
    NoReadAhead() = default;
    NoReadAhead(std::span<const std::byte* const> /*streams*/, size_t /*first*/, size_t /*turn_bytes*/) {}

    template <size_t kBytes>
    void step() {}
};

}  // namespace quern::cpu
