#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>

#include "quant/decode.h"
#include "quant/formats.h"

namespace quern::cpu {

namespace {

/// Calls `copy(offset in the file's row, offset in the strip, size)` for each field of a block that is `stored` bytes
/// into its row.
template <format::Layout kLayout, class Copy>
void for_each_field(int row, size_t stored, Copy copy) {
    const auto field = [&](int offset, int packed_offset, auto size) {
        copy(stored + offset, (stored + packed_offset) * kStripRows + row * size, size);
    };
    for (int i = 0; i < kLayout.halves(); ++i)
        field(kLayout.half_offset(i), 2 * i, std::integral_constant<size_t, 2>{});
#pragma GCC unroll 8
    for (int i = 0; i < kLayout.words; ++i)
        field(kLayout.word_offset(i), 2 * kLayout.halves() + 4 * i, std::integral_constant<size_t, 4>{});
    for (int i = 0; i < kLayout.odd_bytes(); ++i)
        field(kLayout.byte_offset(i), 2 * kLayout.halves() + 4 * kLayout.words + i,
              std::integral_constant<size_t, 1>{});
}

template <format::Layout kLayout>
void pack_strip(const std::byte* stored, int rows, size_t row_size, std::byte* strip) {
    // A panel at a time, so that the scattered writes stay in L1.
    constexpr size_t kPanelBytes = kPanelColumns / kLayout.weights * kLayout.bytes();
    for (size_t first = kLayout.header_bytes; first < row_size; first += kPanelBytes) {
        for (int row = 0; row < rows; ++row) {
            const std::byte* source = stored + row * row_size;
            const auto copy = [=](size_t from, size_t to, auto size) { std::memcpy(strip + to, source + from, size); };
            if (first == kLayout.header_bytes) for_each_field<kLayout.header()>(row, 0, copy);
            for (size_t at = first; at < std::min(first + kPanelBytes, row_size); at += kLayout.bytes())
                for_each_field<kLayout>(row, at, copy);
        }
    }
}

}  // namespace

void PackedMatrix::pack_rows(const Tensor& tensor, int first, int end) const {
    std::vector<std::byte> buffer;
    format::with(type, [&, row_size = tensor.row_size()]<class Format>(Format) {
        for (int row = first; row < end; row += kStripRows) {
            const int count = std::min(kStripRows, end - row);
            pack_strip<Format::kLayout>(tensor.read_rows(row, count, buffer).data(), count, row_size,
                                        strips[row / kStripRows]);
        }
    });
}

void PackedMatrix::read_row(int row, float* values) const {
    format::with(type, [&]<class Format>(Format) {
        constexpr format::Layout kLayout = Format::kLayout;
        constexpr size_t kPanelBytes = kPanelColumns / kLayout.weights * kLayout.bytes();
        // Each panel is decoded as a row of its own, under the same header.
        std::array<std::byte, kLayout.header_bytes + kPanelBytes> stored{};
        const std::byte* source = strips[row / kStripRows];
        const auto copy = [&](size_t to, size_t from, auto size) { std::memcpy(&stored[to], source + from, size); };
        for_each_field<kLayout.header()>(row % kStripRows, 0, copy);
        for (int column = 0; column < columns; column += kPanelColumns, source += kPanelBytes * kStripRows) {
            const auto count = static_cast<size_t>(std::min(kPanelColumns, columns - column));
            for (size_t block = 0; block < count / kLayout.weights; ++block)
                for_each_field<kLayout>(row % kStripRows, kLayout.header_bytes + block * kLayout.bytes(), copy);
            decode(type, stored.data(), {values + column, count});
        }
    });
}

}  // namespace quern::cpu
