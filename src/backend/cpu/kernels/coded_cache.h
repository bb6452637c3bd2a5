// Quantized keys and values: making them, and the two products that attention takes with them.
//
// Codes become floats in registers, and queries and weights stay floats. A block's scale is applied to a whole sum for
// keys, and to the weight for values, so no code is multiplied by it.
#pragma once

#include "backend/cpu/kernels/coded_page.h"
#include "backend/cpu/kernels/rowwise.h"

namespace quern::cpu {

template <class V>
[[gnu::flatten]] void hadamard(int size, int count, float* x) {
    using Floats = typename V::Floats;
    if (size == 1) return;
    sweep<V>(count, [&](int i, int lanes) {
        auto own = load<Floats>(x + i, lanes);
        QUERN_UNROLL
        for (int step = 1; step < V::kLanes; step *= 2) {
            Floats other{};
            QUERN_UNROLL
            for (int lane = 0; lane < V::kLanes; ++lane) other[lane] = own[lane ^ step];
            if (step < size) own = other + ((lane_indices<V>() & step) == 0 ? own : -own);
        }
        store(x + i, own, lanes);
    });
    for (int step = V::kLanes; step < size; step *= 2) {
        for (int i = 0; i < count; i += V::kLanes) {
            if ((i & step) != 0) continue;
            const auto first = load<Floats>(x + i);
            const auto second = load<Floats>(x + i + step);
            store(x + i, first + second);
            store(x + i + step, first - second);
        }
    }
    const auto factor = static_cast<float>(1 / __builtin_sqrt(size));
    sweep<V>(count, [&](int i, int lanes) { store(x + i, load<Floats>(x + i, lanes) * factor, lanes); });
}

template <class V>
[[gnu::flatten]] uint16_t encode_block(int bits, const float* x, uint8_t* codes) {
    using Floats = typename V::Floats;
    using Ints = typename V::Ints;
    constexpr int kVectors = KvType::kBlock / V::kLanes;
    Floats highest{};
    Floats deepest{};
    Floats poison{};  // NaN if any value is not finite, so that the scale passes that on
    QUERN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
        const auto values = load<Floats>(x + v * V::kLanes);
        highest = V::max(highest, values);
        deepest = V::max(deepest, -values);
        poison += values * 0.0F;
    }
    const float up = largest_lane<V>(highest);
    const float down = largest_lane<V>(deepest);
    const float extreme = up > down ? up : -down;
    const float wanted = (bits == 8 ? __builtin_fabsf(extreme) / 127 : extreme / -8) + sum_of_lanes<V>(poison);
    uint16_t half = 0;
    row_to_halves<V>(&wanted, 1, &half);
    const float scale = V::low_halves(splat<typename V::Words>(uint32_t{half}))[0];
    const float inverse = scale != 0 ? 1 / scale : 0;

    const auto limit = splat<Floats>(static_cast<float>(1 << (bits - 1)));
    const auto code = [&](int v) {
        const Floats clamped = -V::max(-V::max(load<Floats>(x + v * V::kLanes) * inverse, -limit), 1.0F - limit);
        constexpr float kRounder = 0x1.8p23F;  // floats of this size are whole numbers
        return __builtin_convertvector(clamped + kRounder - kRounder, Ints);
    };
    store_bytes<V, KvType::kBlock>(codes, code);
    if (bits == 4) {
        for (int i = 0; i < kStripRows; ++i) codes[i] = codes[i] << 4 | (codes[i + kStripRows] & 0xF);
    }
    return half;
}

/// A page to read, and the one that will be read next, which is asked for line by line meanwhile.
struct PagePair {
    const std::byte* page;
    const std::byte* next;
};

inline void prefetch_lines(const std::byte* from, size_t size) {
    constexpr size_t kLine = 64;
    for (size_t offset = 0; offset < size; offset += kLine) __builtin_prefetch(from + offset);
}

/// For each query and each row of a strip, a sum of codes times floats.
template <class V, int kBits, int kQueries>
class CodeSums {
public:
    using Floats = typename V::Floats;

    /// Adds the columns of adjacent squares, in order, each times x[query][column]. `kDepth` is how far the codes are
    /// below the top of their bytes.
    template <int kDepth>
    void add(PagePair pages, size_t offset, int squares, ConstView x) {
        constexpr int kWordColumns = CodedPage::kWordColumns;
        const std::byte* words = pages.page + offset;
        const std::byte* ahead = pages.next + offset;
        const float* inputs = x.data;
#pragma GCC unroll 1
        for (const float* end = inputs + squares * kStripRows; inputs != end; inputs += kWordColumns) {
            __builtin_prefetch(ahead);
            QUERN_UNROLL
            for (int column = 0; column < kWordColumns; ++column) {
                forget(words);
                forget(inputs);
                add_column<kDepth>(words + column, {inputs + column, x.stride});
            }
            words += kWordColumns * kStripRows;
            ahead += kWordColumns * kStripRows;
        }
    }

    /// sums[query][row] += the total times a factor, which `factors(row)` gives for a vector of rows.
    template <class Factors>
    void add_to(View sums, Factors factors) const {
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const Floats factor = factors(v * V::kLanes) * (1.0F / (1 << kCodeShift));
            QUERN_UNROLL
            for (int query = 0; query < kQueries; ++query) {
                float* sum = sums.row(query) + v * V::kLanes;
                store(sum, V::fma(totals_[query][v], factor, load<Floats>(sum)));
            }
        }
    }

private:
    static constexpr int kVectors = kStripVectors<V>;
    static constexpr int kCodeShift = 32 - kBits;

    /// Reading from three bytes early puts each row's byte at the top of its lane, where the code has the lane's sign.
    template <int kDepth>
    void add_column(const std::byte* first_row, ConstView x) {
        Floats codes[kVectors];
        QUERN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
            const auto lanes = load<typename V::Words>(first_row - 3 + CodedPage::in_square(v * V::kLanes, 0));
            codes[v] = __builtin_convertvector(bits_as<typename V::Ints>(lanes << kDepth & ~0U << kCodeShift), Floats);
        }
        QUERN_UNROLL
        for (int query = 0; query < kQueries; ++query) {
            const auto input = splat<Floats>(*x.row(query));
            QUERN_UNROLL
            for (int v = 0; v < kVectors; ++v) {
                auto total = bits_as<typename V::Words>(V::fma(codes[v], input, totals_[query][v]));
                V::hold(total);
                totals_[query][v] = bits_as<Floats>(total);
            }
        }
    }

    Floats totals_[kQueries][kVectors] = {};
};

/// Scores a page's positions [begin, end), both multiples of the strip size. `scores` start at its first position.
template <class V, int kBits, int kQueries>
[[gnu::flatten, gnu::noinline]] void score_coded_keys(int head_size, PagePair pages, int begin, int end,
                                                      ConstView queries, View scores) {
    const CodedPage layout{head_size, kBits};
    prefetch_lines(pages.next, layout.scale_bytes());
    for (int query = 0; query < kQueries; ++query)
        std::memset(scores.row(query) + begin, 0, sizeof(float) * (end - begin));
    for (int position = begin; position < end; position += kStripRows) {
        for (int block = 0; block < layout.blocks(); ++block) {
            const int run = block * CodedPage::kBlockRuns;
            const bool is_whole = run + 1 < layout.runs();
            const size_t square = layout.key_square(layout.plane_of(run), position);
            const ConstView x = queries.from(0, run * kStripRows);
            CodeSums<V, kBits, kQueries> sums;
            sums.template add<0>(pages, square, kBits == 8 && is_whole ? 2 : 1, x);
            if (kBits == 4 && is_whole) sums.template add<4>(pages, square, 1, x.from(0, kStripRows));
            sums.add_to(scores.from(0, position),
                        [&](int row) { return V::load_halves(pages.page + CodedPage::scale(block, position + row)); });
        }
    }
}

/// Likewise adds the positions' weighted values to `results`.
template <class V, int kBits, int kQueries>
[[gnu::flatten, gnu::noinline]] void add_coded_values(int head_size, PagePair pages, int begin, int end,
                                                      ConstView weights, View results) {
    using Floats = typename V::Floats;
    const CodedPage layout{head_size, kBits};
    prefetch_lines(pages.next, layout.scale_bytes());
    alignas(64) float scaled[kQueries][kPagePositions];
    for (int run = 0; run < layout.runs(); ++run) {
        const bool starts_block = run % CodedPage::kBlockRuns == 0;
        for (int i = begin; starts_block && i < end; i += V::kLanes) {
            const Floats scale = V::load_halves(pages.page + CodedPage::scale(run / CodedPage::kBlockRuns, i));
            QUERN_UNROLL
            for (int query = 0; query < kQueries; ++query) {
                // A position that is not seen may hold another sequence's leftovers, and 0 * NaN is not 0.
                const auto weight = load<Floats>(weights.row(query) + i);
                store(scaled[query] + i, weight == 0.0F ? Floats{} : weight * scale);
            }
        }
        const size_t square = layout.value_square(layout.plane_of(run), begin);
        const ConstView x{scaled[0] + begin, kPagePositions};
        CodeSums<V, kBits, kQueries> sums;
        if (kBits == 8 || starts_block) {
            sums.template add<0>(pages, square, (end - begin) / kStripRows, x);
        } else {
            sums.template add<4>(pages, square, (end - begin) / kStripRows, x);
        }
        sums.add_to(results.from(0, run * kStripRows), [](int /*row*/) { return splat<Floats>(1.0F); });
    }
}

}  // namespace quern::cpu
