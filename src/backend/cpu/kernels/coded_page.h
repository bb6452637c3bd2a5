#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/rounding.h"

namespace quern::cpu {

/// Where one head's quantized keys, or values, lie in a page: F16 scales [block][position], and then the codes.
///
/// A run is 16 features. Its codes for 16 positions are a square of 256 bytes, which is a strip of four words: a row is
/// a position for keys and a feature for values, and a word holds four columns. With 4 bits, a block's two runs share
/// their squares, the first in the high half of each byte. No byte belongs to two positions.
struct CodedPage {
    static constexpr int kWordColumns = 4;
    static constexpr int kBlockRuns = KvType::kBlock / kStripRows;
    static constexpr size_t kSquareBytes = size_t{kStripRows} * kStripRows;

    static constexpr int in_square(int row, int column) {
        return (column / kWordColumns * kStripRows + row) * kWordColumns + column % kWordColumns;
    }

    constexpr int blocks() const { return divide_up(head_size, KvType::kBlock); }
    constexpr int runs() const { return divide_up(head_size, kStripRows); }
    /// A plane is the squares that hold a run, or two.
    constexpr int planes() const { return bits == 8 ? runs() : blocks(); }
    constexpr int plane_of(int run) const { return bits == 8 ? run : run / kBlockRuns; }

    static constexpr size_t scale(int block, int position) {
        return sizeof(uint16_t) * (block * kPagePositions + position);
    }
    constexpr size_t scale_bytes() const { return scale(blocks(), 0); }
    // The squares lie in the order in which attention reads them.
    constexpr size_t key_square(int plane, int position) const {
        return scale_bytes() + kSquareBytes * (position / kStripRows * planes() + plane);
    }
    constexpr size_t value_square(int plane, int position) const {
        return scale_bytes() + kSquareBytes * ((plane * kPagePositions + position) / kStripRows);
    }
    constexpr size_t bytes() const { return value_square(planes(), 0); }

    int head_size;
    int bits;
};

}  // namespace quern::cpu
