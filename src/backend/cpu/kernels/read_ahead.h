// Asking memory for weights before they are needed.
#pragma once

#include "backend/cpu/kernels/vectors.h"

namespace quern::cpu {

/// Fetches several streams of memory by turns, a few lines of each. A kernel steps it at the pace at which it reads,
/// and may itself read in far longer turns.
class ReadAhead {
public:
    ReadAhead(std::span<const std::byte* const> streams, size_t offset)
        : first_(streams.data()), end_(first_ + streams.size()), turn_(first_), offset_(offset) {}

    /// For a kernel that reads a panel of each strip in turn, and wants the next ones.
    static ReadAhead of_strips(std::span<const std::byte* const> strips, size_t first_panel, size_t panel_bytes) {
        constexpr size_t kLeastBytes = 4096;  // what arrives in the time that a read of memory takes, and some to spare
        const size_t least = kLeastBytes / strips.size();
        return {strips, first_panel + (panel_bytes > least ? panel_bytes : least)};
    }

    template <size_t kBytes>
    void step() {
        constexpr size_t kLine = 64;
        const std::byte* from = *turn_ + offset_;
        QUERN_UNROLL
        for (size_t at = 0; at < kBytes; at += kLine) __builtin_prefetch(from + at);
        if (++turn_ == end_) {
            turn_ = first_;
            offset_ += kBytes;
        }
    }

private:
    const std::byte* const* first_;
    const std::byte* const* end_;
    const std::byte* const* turn_;
    size_t offset_;
};

/// For what is in the cache already.
struct NoReadAhead {
    static NoReadAhead of_strips(std::span<const std::byte* const> /*strips*/, size_t /*first_panel*/,
                                 size_t /*panel_bytes*/) {
        return {};
    }

    template <size_t kBytes>
    void step() {}
};

}  // namespace quern::cpu
