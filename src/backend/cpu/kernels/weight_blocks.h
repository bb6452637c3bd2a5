// A strip's block of quantized weights, as the products read it: straight from memory, or unpacked into L1.
// Throughout, `v` selects a vector of the strip's rows.
#pragma once

#include "backend/cpu/kernels/read_ahead.h"

namespace quern::cpu {

/// How a block's words of codes are cut up.
template <format::Coding kCoding>
struct Groups {
    /// A long block with no scales is cut into groups all the same, which keeps its loops short.
    static constexpr int kWords = (kCoding.group < 32 ? kCoding.group : 32) / 4;
    static constexpr int kCount = kCoding.weights / 4 / kWords;
    /// A part of a block is the groups that share a step.
    static constexpr int kParts = kCoding.group_steps ? kCount : 1;
    static constexpr int kInPart = kCount / kParts;

    static_assert(kCount == kCoding.groups() || !(kCoding.has_scales() || kCoding.has_mins));
    static_assert(kCoding.zero == 0 || !kCoding.has_mins);
};

/// Unpacks each word when it is asked for.
template <class V, class Format>
struct PackedBlock {
    using Rows = StripBlock<V, Format::kLayout>;
    /// A format's `codes` is cheapest for a constant index, so only an unrolled loop multiplies by it directly.
    static constexpr bool kUnroll = V::kUnrollsFormats && !format::Costly<Format>;

    const std::byte* bytes;
    const std::byte* strip;
    ReadAhead ahead;

    Rows rows(int v) const { return {bytes, v, strip}; }
    auto step(int part, int v) const {
        if constexpr (Format::kCoding.group_steps) {
            return Format::step(rows(v), part);
        } else if constexpr (requires { Format::kGain; }) {
            return Format::step(rows(v)) * Format::kGain;
        } else {
            return Format::step(rows(v));
        }
    }
    auto min_step(int v) const { return -Format::min_step(rows(v)); }
    auto codes(int word, int v) const { return Format::codes(rows(v), word); }
    /// The group's scale, twice.
    auto scale(int group, int v) const {
        if constexpr (requires { Format::scale(rows(v), group); }) {
            return V::pair_of_bytes(Format::scale(rows(v), group), 0, 0);
        } else {
            return V::pair_of_bytes(Format::scales(rows(v), group / 4), group % 4, group % 4);
        }
    }
    /// The mins of groups 2i and 2i+1.
    auto mins(int i, int v) const { return V::pair_of_bytes(Format::mins(rows(v), i / 2), i % 2 * 2, i % 2 * 2 + 1); }

    void next() { bytes += Rows::kBytes; }
    /// Spreads the block's prefetches over its groups: a burst of them would stall.
    void begin_group() {
        forget(bytes);
        ahead.step<Rows::kBytes / Groups<Format::kCoding>::kCount>();
    }
};

/// Unpacked once for many tokens. Formats with the same coding share it, and so share its kernel.
template <class V, format::Coding kCoding>
class UnpackedBlock {
public:
    static constexpr bool kUnroll = false;

    template <class Packed>
    void unpack(Packed& packed) {
        constexpr int kWords = Groups<kCoding>::kWords;
        repeat<V::kUnrollsFormats, Groups<kCoding>::kCount>([&](int group) {
            packed.begin_group();
            repeat<Packed::kUnroll, kVectors>([&](int v) {
                // With no store among them, a group's words can share what they read and look up.
                typename V::Words codes[kWords];
                QUERN_UNROLL
                for (int i = 0; i < kWords; ++i) codes[i] = packed.codes(group * kWords + i, v);
                QUERN_UNROLL
                for (int i = 0; i < kWords; ++i) codes_[group * kWords + i][v] = codes[i];
                if constexpr (kCoding.has_scales()) {
                    scales_[group][v] = packed.scale(group, v);
                    if constexpr (kCoding.has_mins) {
                        if (group % 2 == 0) mins_[group / 2][v] = packed.mins(group / 2, v);
                    }
                }
            });
        });
        repeat<Packed::kUnroll, kVectors>([&](int v) {
            QUERN_UNROLL
            for (int part = 0; part < Groups<kCoding>::kParts; ++part) steps_[part][v] = packed.step(part, v);
            if constexpr (kCoding.has_mins) min_steps_[v] = packed.min_step(v);
        });
    }

    auto step(int part, int v) const { return steps_[part][v]; }
    auto min_step(int v) const { return min_steps_[v]; }
    auto codes(int word, int v) const { return codes_[word][v]; }
    auto scale(int group, int v) const { return scales_[group][v]; }
    auto mins(int i, int v) const { return mins_[i][v]; }
    void begin_group() const {}

private:
    static constexpr int kVectors = kStripVectors<V>;

    typename V::Words codes_[kCoding.weights / 4][kVectors];
    typename V::Words scales_[kCoding.groups()][kVectors];
    typename V::Words mins_[(kCoding.groups() + 1) / 2][kVectors];
    typename V::Floats steps_[Groups<kCoding>::kParts][kVectors];
    typename V::Floats min_steps_[kVectors];
};

}  // namespace quern::cpu
