// A strip's block of quantized weights, as the products read it: straight from memory, or unpacked into L1.
// Throughout, `v` selects a vector of the strip's rows.
#pragma once

#include "backend/cpu/kernels/read_ahead.h"

namespace quern::cpu {

/// How a block's words of codes are cut up.
template <format::Coding kCoding>
struct Groups {
    /// A long block with no scales is cut into groups all the same, which keeps its loops short.
    static constexpr int kWords = (kCoding.group <= 64 ? kCoding.group : 32) / 4;
    static constexpr int kCount = kCoding.weights / 4 / kWords;
    /// A part of a block is the groups that share a step.
    static constexpr int kParts = kCoding.group_steps ? kCount : 1;
    static constexpr int kInPart = kCount / kParts;

    static_assert(kCount == kCoding.groups() || !(kCoding.has_scales() || kCoding.has_mins));
    static_assert(kCoding.zero == 0 || !kCoding.has_mins);
};

/// Mins are multiplied as bytes where the layer can, and otherwise as pairs of int16.
template <class V>
constexpr int kMinsInWord = HasDot<V> ? 4 : 2;

/// Unpacks each word when it is asked for.
template <class V, class Format>
struct PackedBlock {
    using Rows = StripBlock<V, Format::kLayout>;
    /// A format's `codes` is cheapest for a constant index, so only an unrolled loop multiplies by it directly.
    static constexpr bool kUnroll = V::kUnrollsFormats && !format::Costly<Format>;

    const std::byte* bytes;
    const std::byte* strip;
    ReadAhead<V> ahead;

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
    /// Word i of the groups' mins.
    auto mins(int i, int v) const {
        if constexpr (kMinsInWord<V> == 4) return Format::mins(rows(v), i);
        return V::pair_of_bytes(Format::mins(rows(v), i / 2), i % 2 * 2, i % 2 * 2 + 1);
    }

    void next() { bytes += Rows::kBytes; }
    /// Spreads the block's prefetches over its groups: a burst of them would stall.
    void begin_group() {
        forget(bytes);
        ahead.template step<Rows::kBytes / Groups<Format::kCoding>::kCount>();
    }
};

/// A layer may have `select_entries(codebook, indices)`, which turns a run's indices into their entries by shuffling
/// registers. It takes the codebooks that are small enough for that to beat `gather`.
template <class V, class Format>
concept SelectsEntries = requires(typename V::Words (&indices)[4]) {
    V::select_entries(Format::kCodebook, indices);
};

/// Unpacked once for many tokens. Formats with the same coding share it, and so share its kernel.
template <class V, format::Coding kCoding>
class UnpackedBlock {
public:
    static constexpr bool kUnroll = false;

    template <class Format>
    void unpack(PackedBlock<V, Format>& packed) {
        if constexpr (SelectsEntries<V, Format>) {
            select_codes(packed);
        } else if constexpr (format::Indexed<Format>) {
            look_up_codes(packed);
        } else {
            unpack_codes(packed);
        }
        unpack_scales(packed);
    }

    auto step(int part, int v) const { return steps_[part][v]; }
    auto min_step(int v) const { return min_steps_[v]; }
    auto codes(int word, int v) const { return codes_[word][v]; }
    auto scale(int group, int v) const { return scales_[group][v]; }
    auto mins(int i, int v) const { return mins_[i][v]; }
    void begin_group() const {}

private:
    static constexpr int kVectors = kStripVectors<V>;

    template <class Format>
    void unpack_codes(PackedBlock<V, Format>& packed) {
        constexpr int kWords = Groups<kCoding>::kWords;
        constexpr int kGroups = Groups<kCoding>::kCount;
        // A costly format's code is long, and only one vector's worth of it fits the cache of decoded instructions.
        constexpr int kTogether = PackedBlock<V, Format>::kUnroll ? kVectors : 1;
        int passes = kVectors / kTogether;
        if constexpr (kTogether < kVectors) forget(passes);  // or so short a loop is unrolled all the same
        for (int pass = 0; pass < passes; ++pass) {
            repeat<V::kUnrollsFormats, kGroups>([&](int group) {
                forget(packed.bytes);
                packed.ahead.template step<PackedBlock<V, Format>::Rows::kBytes * kTogether / kVectors / kGroups>();
                repeat<true, kTogether>([&](int i) {
                    const int v = pass * kTogether + i;
                    // With no store among them, a group's words can share what they read.
                    typename V::Words codes[kWords];
                    repeat<true, kWords>([&](int word) { codes[word] = packed.codes(group * kWords + word, v); });
                    repeat<true, kWords>([&](int word) { codes_[group * kWords + word][v] = codes[word]; });
                });
            });
        }
    }

    template <class Format>
    void select_codes(PackedBlock<V, Format>& packed) {
        static_assert(kVectors == 1);
        constexpr int kRuns = kCoding.weights / 4 / format::kRunWords;
        constexpr int kEntries = format::kRunWords / Format::kEntryWords;
        repeat<false, kRuns>([&](int run) {
            packed.ahead.template step<PackedBlock<V, Format>::Rows::kBytes / kRuns>();
            typename V::Words entries[kEntries];
            repeat<true, kEntries>([&](int e) { entries[e] = Format::index(packed.rows(0), run, e); });
            V::select_entries(Format::kCodebook, entries);
            typename V::Words codes[format::kRunWords];
            repeat<true, format::kRunWords>(
                [&](int i) { codes[i] = Format::codes(packed.rows(0), run, i, entries[i / Format::kEntryWords]); });
            repeat<true, format::kRunWords>([&](int i) { codes_[run * format::kRunWords + i][0] = codes[i]; });
        });
    }

    /// The indices wait in the codes' place, from where the lookups can read them lane by lane.
    template <class Format>
    void look_up_codes(PackedBlock<V, Format>& packed) {
        constexpr int kRuns = kCoding.weights / 4 / format::kRunWords;
        constexpr int kEntries = format::kRunWords / Format::kEntryWords;
        const auto place = [&](int run, int i) { return codes_[run * format::kRunWords + i]; };
        repeat<false, kVectors>([&](int v) {
            repeat<V::kUnrollsFormats, kRuns>([&](int run) {
                typename V::Words indices[kEntries];
                repeat<true, kEntries>([&](int e) { indices[e] = Format::index(packed.rows(v), run, e); });
                repeat<true, kEntries>([&](int e) { place(run, e)[v] = indices[e]; });
            });
        });
        repeat<false, kRuns>([&](int run) {
            packed.ahead.template step<PackedBlock<V, Format>::Rows::kBytes / kRuns>();
            repeat<false, kVectors>([&](int v) {
                typename V::Words codes[format::kRunWords];
                repeat<true, kEntries>([&](int e) {
                    const auto entry = V::gather(Format::kCodebook.entries.data(), place(run, e)[v]);
                    repeat<true, Format::kEntryWords>([&](int half) {
                        const int i = e * Format::kEntryWords + half;
                        codes[i] = Format::codes(packed.rows(v), run, i, entry);
                    });
                });
                repeat<true, format::kRunWords>([&](int i) { place(run, i)[v] = codes[i]; });
            });
        });
    }

    template <class Format>
    void unpack_scales(const PackedBlock<V, Format>& packed) {
        repeat<PackedBlock<V, Format>::kUnroll, kVectors>([&](int v) {
            if constexpr (kCoding.has_scales()) {
                // Four groups' scales may share a word.
                constexpr int kTogether = kCoding.groups() < 4 ? kCoding.groups() : 4;
                repeat<V::kUnrollsFormats, kCoding.groups() / kTogether>([&](int four) {
                    typename V::Words scales[kTogether];
                    repeat<true, kTogether>([&](int i) { scales[i] = packed.scale(four * kTogether + i, v); });
                    if constexpr (kCoding.has_mins) {
                        constexpr int kWords = 4 / kMinsInWord<V>;
                        typename V::Words mins[kWords];
                        repeat<true, kWords>([&](int i) { mins[i] = packed.mins(kWords * four + i, v); });
                        repeat<true, kWords>([&](int i) { mins_[kWords * four + i][v] = mins[i]; });
                    }
                    repeat<true, kTogether>([&](int i) { scales_[four * kTogether + i][v] = scales[i]; });
                });
            }
            repeat<true, Groups<kCoding>::kParts>([&](int part) { steps_[part][v] = packed.step(part, v); });
            if constexpr (kCoding.has_mins) min_steps_[v] = packed.min_step(v);
        });
    }

    typename V::Words codes_[kCoding.weights / 4][kVectors];
    typename V::Words scales_[kCoding.groups()][kVectors];
    typename V::Words mins_[(kCoding.groups() + 1) / 2][kVectors];
    typename V::Floats steps_[Groups<kCoding>::kParts][kVectors];
    typename V::Floats min_steps_[kVectors];
};

}  // namespace quern::cpu
