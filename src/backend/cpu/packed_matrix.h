#pragma once

#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "base/rounding.h"
#include "checkpoint/tensor.h"

namespace quern::cpu {

/// A matrix as strips. A strip holds its rows' headers, then their blocks in order. A block holds each 16-bit field for
/// all its rows, then likewise each word and each odd byte. That is a pure transposition, so it takes the bytes that
/// the file does. Rows of zeros fill the last strip.
struct PackedMatrix {
    TensorType type = TensorType::F32;
    int rows = 0;
    int columns = 0;
    /// Each strip is just its rows, as the file has them. Then a few rows can be read without their neighbours.
    bool keeps_rows = false;
    /// So many strips in a row lie far apart, and each is followed by the one that is so many later.
    int streams = 1;
    std::vector<std::byte*> strips{};

    int bands() const { return divide_up(rows, kBandRows); }
    size_t strip_bytes() const { return kStripRows * row_bytes(type, columns); }
    /// Each strip starts a cache line.
    size_t room_for_strip() const { return round_up(strip_bytes(), size_t{64}); }
    size_t room() const { return divide_up(rows, kStripRows) * room_for_strip(); }

    /// Lays the strips one after another, and returns where they end.
    std::byte* place_at(std::byte* start);
    /// Copies rows [first, end) in. `first` starts a strip.
    void pack_rows(const Tensor& tensor, int first, int end) const;
    /// Makes a true strip of up to 16 rows of a matrix that keeps its rows. Its other lanes are left as they were.
    void gather_strip(std::span<const int> chosen, std::byte* strip) const;
    /// Decodes one row, so that a tied embedding need not be kept twice.
    void read_row(int row, float* values) const;
};

}  // namespace quern::cpu
